-- A run saves whatever it is given, and a model that it never trains stays the original.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local support = require("spec.support")
local training = require("spec.support.training")

local METRICS = { "loss", "reference", "average", "total", "notes" }

local function copy(from, to)
  assert.equal(0, support.execute({ "cp", "-r", from, to }).status)
end

local function new_folder()
  local folder = training.folder()
  copy(support.fixture("models/gpt2"), folder .. "/base")
  copy(support.fixture("models/gpt2"), folder .. "/teacher")
  return folder
end

local function train(folder, flags, options)
  local recipe = { host.root .. "/spec/run/many_objects.lua" }
  return training.run(
    folder,
    training.words(recipe, "--model base --output_dir run", flags),
    options
  )
end

local function change_weights(model)
  local path = model .. "/model.safetensors"
  fs.write(path, fs.read(path):sub(1, -5) .. "\0\0\0\0")
end

describe("a run with many objects", function()
  local whole
  setup(function()
    whole = new_folder()
    assert.not_matches("warning", train(whole).stderr)
  end)

  local function same_as_whole(folder, tolerance)
    for _, name in ipairs(METRICS) do
      local values = training.metric(folder, name)
      assert.tensors_close(training.metric(whole, name), values, tolerance)
    end
  end

  it("keeps its reference as it was, and moves its average", function()
    local reference, average =
      training.metric(whole, "reference"), training.metric(whole, "average")
    assert.same({ reference[1], reference[1], reference[1], reference[1] }, reference)
    assert.is_true(average[4] < average[1])
    assert.same({ 6, 9, 12, 15 }, training.metric(whole, "notes"))
  end)

  it("holds no weights of a model that it never changes", function()
    local saved = json.read(whole .. "/run/checkpoints/step-4/state.json").objects
    assert.same({}, saved.reference.files)
    assert.equal("base", saved.reference.origin.where)
    assert.same({ "average-0.safetensors" }, saved.average.files)
  end)

  it("resumes exactly, whether or not it is given the reference", function()
    for _, flags in ipairs({ "", "--no-gives_reference" }) do
      local folder = new_folder()
      train(folder, "--stop_after 2 " .. flags)
      train(folder)
      same_as_whole(folder, 0)
    end
  end)

  it("trains the same when sharded, with an empty batch, and goes on with one rank", function()
    local folder = new_folder()
    train(folder, "--stop_after 2 --batch_size 1 --grad_accum 2 --fsdp", { ranks = 2 })
    assert.same(
      {},
      json.read(folder .. "/run/checkpoints/step-2/state.json").objects.reference.files
    )
    train(folder, "--stop_after 3 --fsdp", { ranks = 2 })
    training.says("keeping the global batch of 4", train(folder))
    same_as_whole(folder, 1e-4)
  end)

  it("refuses a stored model that has changed or gone, and takes it when it is back", function()
    for _, flags in ipairs({ "", "--no-gives_reference" }) do
      local folder = new_folder()
      train(folder, "--stop_after 1 --teacher teacher " .. flags)
      change_weights(folder .. "/teacher")
      training.says(
        "its teacher from teacher, which has changed",
        train(folder, "", { status = 2 })
      )
      copy(folder .. "/base/model.safetensors", folder .. "/teacher")
      change_weights(folder .. "/base")
      training.says("from base, which has changed", train(folder, "", { status = 2 }))
      fs.remove_tree(folder .. "/base")
      training.says("put it back as it was", train(folder, "", { status = 2 }))
      copy(folder .. "/teacher", folder .. "/base")
      train(folder)
      same_as_whole(folder, 0)
    end
  end)
end)

describe("run:source", function()
  local RECIPE = [[
    local lt = require("luatrain")
    local opt = lt.options(lt.Run.options, {
      wraps = false, compares = false, scores = false, grows = false,
      max_steps = 2, output_dir = "run", model = "base", dtype = "f32",
    })
    local run, probe = lt.Run(opt), lt.data.batch({ { 1, 2, 3 } })
    local before = opt.compares and run:source():model():eval()
    local body = run:source():model():eval()
    local model, score = body, opt.scores and body:loss(probe):item()
    if opt.grows then body.value = lt.nn.Linear(body.config.d_model, 1) end
    if opt.wraps then
      local Classifier = lt.nn.class("Classifier")
      function Classifier:init()
        self.body, self.head = body, lt.nn.Linear(body.config.d_model, 2)
      end
      model = Classifier()
    end
    local optimizer = lt.optim.SGD((lt.dist.parallel(model, opt):parameters()))
    local loader = lt.data.Loader(lt.data.list({ { 1, 2, 3 } }))
    run:resume({ model = model, optimizer = optimizer, loader = loader })
    for _, batches in run:steps(loader) do
      body:loss(batches[1]):backward()
      optimizer:step(0.1)
    end
    local original = before or run:source():model():eval()
    print(("%.5f %.5f"):format(body:loss(probe):item(), score or original:loss(probe):item()))]]

  for first, second in pairs({
    [""] = "",
    ["--wraps"] = "",
    ["--scores"] = "",
    ["--grows"] = "",
    ["--grows --lora 2"] = "",
    ["--no-compares"] = "--compares",
    ["--no-compares --lora 2"] = "--compares",
  }) do
    it(("gives the original after a resume: '%s', then '%s'"):format(first, second), function()
      local folder = new_folder()
      fs.write(folder .. "/mine.lua", RECIPE)
      local expected = training.run(folder, "mine.lua --output_dir whole " .. first).stdout
      assert.not_equal(expected:match("^%S+"), expected:match("(%S+)\n"))
      training.run(folder, "mine.lua --stop_after 1 " .. first)
      assert.equal(expected, training.run(folder, "mine.lua " .. second).stdout)
    end)
  end

  it("warns if weights that the recipe uses before run:resume are not the original's", function()
    local folder = new_folder()
    fs.write(folder .. "/mine.lua", RECIPE)
    training.run(folder, "mine.lua --scores --stop_after 1")
    change_weights(folder .. "/base")
    local result = training.run(folder, "mine.lua", { status = 2 }) -- at its last `source:model`
    training.says("used before run:resume were the checkpoint's", result)
  end)
end)

describe("run:resume", function()
  local function resume(objects, options)
    local code = "local run = lt.Run({ output_dir = 'run' }) run:resume(" .. objects .. ")"
    return support.run({ "-e", code }, options)
  end

  for objects, message in pairs({
    ["{ best = 3 }"] = "best cannot be saved, as it is a number outside a table",
    ["{ notes = { f = print } }"] = "notes.f cannot be saved, as it is a function",
    ["{ own = { state = function() end } }"] = "own.state cannot be saved",
    ["{ own = setmetatable({}, {}) }"] = "an object without both of those methods",
    ["{ own = { state = function() return { n = 1 } end, load_state = print } }"] = "{ values = ... }",
    ["{ lt.nn.Linear(1, 1) }"] = "give each object a name",
  }) do
    it("refuses " .. objects, function()
      local result = resume(objects)
      assert.equal(1, result.status)
      training.says(message, result)
    end)
  end

  it("refuses, on several ranks, a module of any name that was not laid out", function()
    local result = resume("{ critics = { lt.nn.Linear(1, 1) } }", { ranks = 2 })
    assert.equal(1, result.status)
    training.says("pass the module critics[1] through lt.dist.parallel", result)
  end)

  it("warns of trained weights that it was not given", function()
    local result = resume("{ optimizer = lt.optim.SGD((lt.nn.Linear(1, 1):parameters())) }")
    training.says("was not given its module", result)
  end)
end)
