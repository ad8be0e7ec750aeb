local lt = require("luatrain")
local support = require("spec.support")
local training = require("spec.support.training")

local function failure(fn, ...)
  local ok, problem = pcall(fn, ...)
  assert.is_false(ok)
  return tostring(problem)
end

local function first_step(rows, options)
  options = options or {}
  options.shuffle = false
  return lt.data.Loader(lt.data.list(rows), options):next()
end

local PAIRS = {
  { chosen = { 1, 2, 3 }, rejected = { 1, 4 } },
  { chosen = { 5, 6 }, rejected = { 1, 4 } },
  { chosen = { 7, 8, 9, 1, 2 }, rejected = { 3, 3, 3 } },
}

local function column(rows, name, into)
  into = into or {}
  for _, row in ipairs(rows) do
    into[#into + 1] = row[name]
  end
  return into
end

local function apart(rows)
  return {
    chosen = lt.data.batch(column(rows, "chosen")),
    rejected = lt.data.batch(column(rows, "rejected")),
  }
end

describe("a loader without collate", function()
  it("refuses rows that are no samples", function()
    assert.matches("a row is { chosen, rejected }.*collate", failure(first_step, PAIRS))
    assert.matches("a row is a string.*collate", failure(first_step, { "text" }))
    assert.matches("a row is a number.*collate", failure(first_step, { 3 }))
    assert.matches("a list of other things.*collate", failure(first_step, { { { 1, 2 }, 0 } }))
  end)

  it("refuses a field that it would drop", function()
    local rows = { { ids = { 1, 2 }, label = 1 } }
    assert.matches("field `label`.*collate", failure(first_step, rows))
    local batches = lt.data.batches(lt.data.list(rows), 1)
    local batch = batches()
    assert.matches("field `label`", failure(getmetatable(batch).__index, batch, "label"))
    assert.matches("field `label`", failure(batches))
  end)

  it("leaves a field to a loop that reads it from the batch's samples", function()
    local seen = {}
    for batch in lt.data.batches(lt.data.list({ { ids = { 1, 2 }, note = "a" } }), 1) do
      seen[#seen + 1] = batch.samples[1].note
    end
    assert.same({ "a" }, seen)
  end)

  it("lets lt.evaluate take a mean over such samples", function()
    local model = lt.nn.class("Graded")()
    function model.loss(_, batch)
      return lt.tensor(batch.samples[1].grade / batch.step_samples)
    end
    local rows =
      lt.data.list({ { ids = { 1, 2 }, grade = 1 }, { ids = { 1, 2, 3, 4 }, grade = 3 } })
    assert.equal(2, lt.evaluate(model, rows, { batch_size = 1 }).val_loss)
  end)

  it("refuses a step that scores nothing", function()
    assert.matches("score no token", failure(first_step, { { 1 }, { 2 } }))
    local masked = { ids = { 1, 2 }, unscored = { false, true }, cut = true }
    assert.matches("score no token.*%-%-seq_len", failure(first_step, { masked }))
  end)

  it("gives each batch its share of the step's tokens and samples", function()
    local batches = first_step(column(PAIRS, "chosen"), { batch_size = 2, grad_accum = 2 })
    assert.same({ 3 / 7, 4 / 7 }, column(batches, "weight"))
    assert.same({ 2 / 3, 1 / 3 }, column(batches, "sample_weight"))
    assert.same({ 7, 7 }, column(batches, "step_tokens"))
    assert.same({ 3, 3 }, column(batches, "step_samples"))
  end)
end)

describe("collate", function()
  it("gives the batches inside its result their own shares", function()
    local batches, tokens = first_step(PAIRS, { batch_size = 2, grad_accum = 2, collate = apart })
    assert.equal(11, tokens)
    assert.same({ 5 / 11, 6 / 11 }, column(batches, "weight"))
    assert.same({ 3 / 7, 4 / 7 }, column(column(batches, "chosen"), "weight"))
    assert.same({ 2 / 4, 2 / 4 }, column(column(batches, "rejected"), "weight"))
    assert.same({ 2 / 3, 1 / 3 }, column(batches, "sample_weight"))
  end)

  it("may make a batch without tokens, whose weight is then that of its samples", function()
    local function collate(rows)
      return { x = lt.tensor(rows) }
    end
    local batches = first_step({ 1, 2, 3 }, { batch_size = 2, grad_accum = 2, collate = collate })
    assert.same({ 2 / 3, 1 / 3 }, column(batches, "weight"))
    assert.same({ 3 }, batches[2].x:totable())
  end)

  it("is refused if it returns no table, or takes a field of the loader's", function()
    assert.matches("must return a table", failure(first_step, PAIRS, { collate = function() end }))
    local function weighs()
      return { weight = lt.ones(1) }
    end
    assert.matches("sets a batch's `weight`", failure(first_step, PAIRS, { collate = weighs }))
  end)

  -- Each way gives its packings, in which row i has sequence i, or sequences i and n + i.
  for name, collate in pairs({
    ["two batches"] = function(rows)
      local made = apart(rows)
      made.probe = { made.chosen.sequences, made.rejected.sequences }
      return made
    end,
    ["one batch of both"] = function(rows)
      return lt.data.batch(column(rows, "rejected", column(rows, "chosen")))
    end,
    ["lt.pack"] = function(rows)
      local sizes = {}
      for i, row in ipairs(rows) do
        sizes[i] = #row.chosen
      end
      return { sequences = lt.pack(sizes) }
    end,
  }) do
    it("keys dropout the same on any split, with " .. name, function()
      local function keys(batch_size)
        local all = {}
        local options = { batch_size = batch_size, global_batch = 3, collate = collate }
        for _, batch in ipairs((first_step(PAIRS, options))) do
          for _, packing in ipairs(batch.probe or { batch.sequences }) do
            for _, id in ipairs(packing.row_ids:totable()) do
              all[#all + 1] = id
            end
          end
        end
        table.sort(all)
        return all
      end
      local whole = keys(3)
      assert.same(whole, keys(1))
      assert.same(whole, keys(2))
      local distinct = 1
      for i = 2, #whole do
        distinct = distinct + (whole[i] ~= whole[i - 1] and 1 or 0)
      end
      assert.equal(10, distinct) -- only the two equal `rejected` share theirs
    end)
  end

  it("changes no mask if it only calls lt.data.batch", function()
    local function row_ids(collate)
      local options = { batch_size = 2, grad_accum = 2, collate = collate }
      return first_step(column(PAIRS, "chosen"), options)[2].sequences.row_ids:totable()
    end
    assert.same(row_ids(nil), row_ids(lt.data.batch))
  end)

  it("lets lt.evaluate take the mean that the loss takes", function()
    local Counter = lt.nn.class("Counter")
    local model, dataset = Counter(), lt.data.list(PAIRS)
    for expected, loss in pairs({
      [7 / 3] = function(_, batch) -- the chosen tokens of a pair
        return lt.tensor(batch.chosen.count / batch.step_samples)
      end,
      [31 / 7] = function(_, batch) -- the mean of the chosen targets
        return batch.chosen.targets:to("f32"):mean() * batch.chosen.weight
      end,
    }) do
      model.loss = loss
      for size = 1, 3 do
        local metrics = lt.evaluate(model, dataset, { batch_size = size, collate = apart })
        assert.near(expected, metrics.val_loss, 1e-6)
      end
    end
  end)

  it("is told that it must take an empty list", function()
    local code = [[
      local function collate(rows) return { x = rows[1].x } end
      lt.data.Loader(lt.data.list({ { x = 1 } }), { collate = collate }):next()]]
    training.says("collate must take an empty list", support.run({ "-e", code }, { ranks = 2 }))
  end)
end)
