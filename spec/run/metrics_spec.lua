-- What a run shows and records, whatever the recipe logs.
local ffi = require("ffi")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local lt = require("luatrain")
local support = require("spec.support")
local training = require("spec.support.training")

local RECIPE = [[
local lt = require("luatrain")
local opt = lt.options(lt.Run.options, { max_steps = 3, log_every = 1, output_dir = "run" })
local run = lt.Run(opt)
local a, b = lt.dist.parallel(lt.nn.Linear(1, 1)), lt.dist.parallel(lt.nn.Linear(1, 1))
local first, second = lt.optim.SGD((a:parameters())), lt.optim.SGD((b:parameters()))
local loader = lt.data.Loader(lt.data.list({ { ids = { 1, 2 }, %s } }))
run:resume({ a = a, b = b, first = first, second = second, loader = loader })
for step, batches in run:steps(loader) do
  local function train(module, optimizer, factor)
    (module(lt.ones(1, 1)):sum() * factor):backward()
    optimizer:step(0.1)
  end
  %s
end
%s
run:finish()
]]

local function recipe(body, after, fields)
  return support.temp_folder({ ["mine.lua"] = RECIPE:format(fields or "", body, after or "") })
end

describe("a step that is not finite", function()
  it("is noticed though nothing is logged, and is not saved", function()
    local folder =
      recipe("train(a, first, step == 2 and 0 / 0 or 1) train(b, second, 1) run:save()")
    local result = training.run(folder, "mine.lua")
    training.says("step 2: the loss or the gradient is not finite", result)
    assert.same({ "step-1", "step-3" }, fs.list(folder .. "/run/checkpoints"))
  end)

  it("ends the run after ten, though another optimizer's are sound", function()
    local folder = recipe("run:log({ loss = 1 }) train(a, first, 1) train(b, second, 0 / 0)")
    local result = training.run(folder, "mine.lua --max_steps 30", { status = 1 })
    training.says("not finite for 10 steps in a row, up to step 10", result)
  end)
end)

describe("the log", function()
  it("shows the recipe's own metrics, and nothing that was not logged", function()
    local folder = recipe("run:log({ margin = lt.tensor(0.25), reward = 2 })")
    local result = training.run(folder, "mine.lua")
    assert.matches("step 2/3  margin 0.2500  reward 2.0000  %S+ tokens/s\n", result.stderr)
    assert.not_matches("nan", result.stderr)
    assert.same({ 0.25, 0.25, 0.25 }, training.metric(folder, "margin"))
    assert.not_matches("loss", fs.read(folder .. "/run/metrics.jsonl"))
  end)

  it("keeps a step's two evaluations, and writes neither again after a resume", function()
    local evaluations =
      "run:log_eval({ val_loss = 1 }) run:log_eval({ accuracy = lt.machine.clock() })"
    local folder = recipe("if step == 2 then " .. evaluations .. " end", evaluations)
    training.run(folder, "mine.lua --stop_after 2")
    training.run(folder, "mine.lua")
    os.remove(folder .. "/run/finished.json") -- as if it had been killed at the very end
    training.run(folder, "mine.lua")
    assert.same({ 2, 3 }, select(2, training.metric(folder, "val_loss")))
    assert.same({ 2, 3 }, select(2, training.metric(folder, "accuracy")))
  end)

  it("keeps two evaluations that have the same names", function()
    local folder = recipe("", "run:log_eval({ val_loss = 1 }) run:log_eval({ val_loss = 2 })")
    training.run(folder, "mine.lua")
    assert.same({ 1, 2 }, training.metric(folder, "val_loss"))
  end)
end)

describe("TensorBoard's records", function()
  -- Bit by bit, from the definition; the library's goes by a table.
  local function crc32c(text)
    local crc = -1
    for i = 1, #text do
      crc = bit.bxor(crc, text:byte(i))
      for _ = 1, 8 do
        crc = bit.bxor(bit.rshift(crc, 1), bit.band(-bit.band(crc, 1), 0x82f63b78))
      end
    end
    return bit.bnot(crc) % 2 ^ 32
  end

  local function masked(text)
    local crc = crc32c(text)
    return (math.floor(crc / 2 ^ 15) + crc % 2 ^ 15 * 2 ^ 17 + 0xa282ead8) % 2 ^ 32
  end

  it("have the checksums of the TFRecord format", function()
    assert.equal(0xe3069283, crc32c("123456789")) -- the published check value
    local folder = recipe("run:log({ loss = 1.5 })")
    training.run(folder, "mine.lua")
    local name = table.concat(fs.list(folder .. "/run"), " "):match("events%S+")
    local text, at, count = fs.read(folder .. "/run/" .. name), 0, 0
    local function uint32(offset)
      return ffi.cast("const uint32_t *", ffi.cast("const char *", text) + offset)[0]
    end
    while at < #text do
      local length = uint32(at)
      assert.equal(masked(text:sub(at + 1, at + 8)), uint32(at + 8))
      assert.equal(masked(text:sub(at + 13, at + 12 + length)), uint32(at + 12 + length))
      at, count = at + 16 + length, count + 1
    end
    assert.same({ #text, 5 }, { at, count })
    assert.truthy(text:find("\4loss\21\0\0\192\63", 1, true))
  end)
end)

describe("a row's own field", function()
  it("is refused after a step that did not read it, and left to one that does", function()
    local result = training.run(recipe("", "", "label = 1"), "mine.lua", { status = 2 })
    training.says("the field `label`", result)
    training.run(recipe("assert(batches[1].samples[1].label == 1)", "", "label = 1"), "mine.lua")
  end)

  it("reaches a custom loss at the start, on a resume and in a reload's trial", function()
    local folder = support.temp_folder({
      ["mine.lua"] = [[
        local lt = require("luatrain")
        local run = lt.Run(lt.options(lt.Run.options, { max_steps = 2, output_dir = "run" }))
        local Mine = lt.nn.class("Mine", require("luatrain.models.gpt2"))
        function Mine:loss(batch)
          io.write(batch.samples[1].scale, " ")
          return lt.nn.LanguageModel.loss(self, batch) * batch.samples[1].scale
        end
        local config = { vocab_size = 8, max_length = 4, layers = 1, heads = 1, d_model = 4 }
        local model = lt.dist.parallel(Mine(config))
        local loader = lt.data.Loader(lt.data.list({ { ids = { 1, 2, 3 }, scale = 7 } }))
        run:resume({ model = model, loader = loader })
        for _, batches in run:steps(loader) do
          model:loss(batches[1])
          require("luatrain.io.code").try("model")
        end]],
    })
    assert.equal("7 7 ", training.run(folder, "mine.lua --stop_after 1").stdout)
    assert.equal("7 7 ", training.run(folder, "mine.lua").stdout)
  end)
end)

describe("lt.Run", function()
  it("declares every option that it reads", function()
    local read = 0
    for _, file in ipairs(fs.list(host.root .. "/lua/luatrain/run")) do
      local code = fs.read(host.root .. "/lua/luatrain/run/" .. file):gsub('"[^"\n]*"', "")
      for name in code:gmatch("%f[%w_]opt%.([%w_]+)") do
        assert.truthy(lt.Run.options[name], file .. " reads " .. name)
        read = read + 1
      end
    end
    assert.is_true(read > 20)
  end)
end)

describe("an unknown setting", function()
  it("gets a warning with the right spelling", function()
    local calls = [[
      local list = a:parameters()
      lt.optim.AdamW(list, { wieght_decay = 0.1 })
      lt.optim.new({ { parameters = list, lr_scael = 2 } }, { optimizer = "sgd", momentun = 0.9 })
      lt.optim.Adam(list, { nesterov = true })
      lt.data.Loader(loader.dataset, { batchsize = 2 }, { colate = print })
      lt.data.batches(lt.data.list({}), { limt = 2 })
      lt.data.batch({}, { frist = 1 })
      lt.schedule({ lr = 1, warmup_step = 2 }, 10)
      a.loss = print
      lt.evaluate(a, lt.data.list({}), { batch_sise = 1 })
      run:source({ ammend = false })
      run:finish({ dtpe = "bf16" })
      lt.Run({ max_step = 3 })]]
    local result = training.run(recipe("", calls), "mine.lua")
    local rights =
      "weight_decay lr_scale momentum batch_size collate limit first warmup_steps amend "
    for right in (rights .. "dtype max_steps"):gmatch("%S+") do
      training.says("Did you mean " .. right .. "?", result)
    end
    training.says("has no setting nesterov", result)
    training.says("evaluate has no setting batch_sise", result)
  end)
end)
