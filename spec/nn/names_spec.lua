local log = require("luatrain.util.log")
local lt = require("luatrain")
local tensors = require("spec.support.tensors")

local function warnings_of(fn)
  local said = {}
  log.sink = function(text)
    said[#said + 1] = text
  end
  local ok, problem = pcall(fn)
  log.sink = nil
  assert(ok, problem)
  return table.concat(said)
end

local function class_with(name, base, init)
  local class = lt.nn.class(name, base)
  class.init = init
  return class
end

describe("a field named head", function()
  it("may be any module in a plain module", function()
    for _, make in ipairs({ lt.nn.Linear, lt.nn.Embedding }) do
      local Net = class_with("Net", nil, function(self)
        self.head = make(3, 2)
      end)
      assert.equal(
        "",
        warnings_of(function()
          assert.same({ 2 }, { lt.dist.parallel(Net()).head.weight:dim() })
        end)
      )
    end
  end)

  it("may be a language model's Linear, which then makes its logits", function()
    local Net = class_with("Headed", lt.nn.LanguageModel, function(self)
      self.config, self.embedding, self.head = {}, lt.nn.Embedding(4, 3), lt.nn.Linear(3, 4)
    end)
    function Net:forward(tokens)
      return self.embedding(tokens)
    end
    local model, batch = lt.dist.parallel(Net()), lt.data.batch({ { ids = { 0, 3, 1 } } })
    local expected = model.head(model(batch.tokens))
    assert.tensors_close(expected, model:logits(model(batch.tokens)), 1e-6)
    assert.tensors_close(lt.cross_entropy(expected, batch.targets), model:loss(batch), 1e-6)
    assert.error_matches(function()
      model:head()
    end, "Headed's field `head` is a Linear, which hides the method")
  end)
end)

describe("a field that hides a method", function()
  it("is named when the model is made", function()
    local Net = class_with("Counter", nil, function(self)
      self.count, self.state = 3, lt.nn.Linear(1, 1)
    end)
    assert.matches(
      "Counter's field `count` hides the method.*field `state` hides",
      warnings_of(Net)
    )
  end)
end)

describe("a table of settings", function()
  for expected, fn in pairs({
    ["nn.Linear has no setting baias, so that is ignored. Did you mean bias?"] = function()
      lt.nn.Linear(1, 1, { baias = false })
    end,
    ["nn.RMSNorm has no setting epsilon, so that is ignored. It has eps."] = function()
      lt.nn.RMSNorm(1, { epsilon = 1 })
    end,
    ["dist.parallel has no setting fdsp, so that is ignored. Did you mean fsdp?"] = function()
      lt.dist.parallel(lt.nn.Linear(1, 1), { fdsp = true })
    end,
    ["backward has no setting snyc, so that is ignored. Did you mean sync?"] = function()
      lt.ones(1):requires_grad_():sum():backward({ snyc = true })
    end,
  }) do
    it("gets the warning: " .. expected, function()
      assert.equal("warning: " .. expected .. "\n", warnings_of(fn))
    end)
  end

  it("is not the list of names that comes with a model's parameters", function()
    local function make_optimizers()
      lt.optim.AdamW(lt.nn.Linear(1, 1):parameters())
      lt.optim.new(lt.nn.Linear(1, 1):parameters())
    end
    assert.equal("", warnings_of(make_optimizers))
  end)

  it("may be a model's config, of which a layer reads a part", function()
    assert.equal("", warnings_of(tensors.gpt2))
  end)
end)

describe("an adapted layer", function()
  it("wraps the Linear, and keeps its names and all references to it", function()
    local model = tensors.gpt2()
    local layer = model.h[1].mlp.c_fc
    local weight, x = layer.weight, tensors.maker(1)(2, 12)
    lt.dist.parallel(model, { lora = 2, lora_alpha = 6, lora_targets = "h.0.mlp.c_fc" })
    local _, names = model:parameters("h.0.mlp.c_fc")
    assert.equal("weight bias lora_a lora_b", (table.concat(names, " "):gsub("h.0.mlp.c_fc.", "")))
    assert.same({ "Lora", "Linear" }, { layer._class_name, layer._base._class_name })
    assert.is_true(rawequal(layer, model.h[1].mlp.c_fc) and rawequal(layer.weight, weight))
    layer.lora_b:detach():copy_(0.5)
    local change = x:matmul(layer.lora_a:transpose()):sum(2, true) * 0.5 * 3
    layer.activation = "relu"
    assert.tensors_close((x:matmul(weight) + layer.bias + change):relu(), layer(x), 1e-6)
  end)
end)

describe("a collective", function()
  it("warns if it is given a tensor whose gradient is still to come", function()
    local function reduce(finished)
      return warnings_of(function()
        local loss = lt.ones(2):requires_grad_():sum()
        if finished then loss:backward() end
        lt.dist.all_reduce(loss)
      end)
    end
    assert.equal("", reduce(true))
    assert.matches("all_reduce has no gradient", reduce(false))
  end)
end)

describe("gradcheck", function()
  it("warns of a setting that it does not have", function()
    local said = require("spec.support.notes")(lt.gradcheck, function(x)
      return x * 2
    end, { lt.ones(1) }, { tolerence = 1 })
    assert.matches("Did you mean tolerance?", said, 1, true)
  end)
end)

describe("a part of a model with its dropout off", function()
  it("stays so after an evaluation of the whole", function()
    local model = tensors.gpt2()
    model.h[1]:eval()
    lt.evaluate(model, lt.data.list({ { 1, 2, 3 } }))
    assert.same({ true, false }, { model.training, model.h[1].training })
  end)
end)

describe("an optimizer for two models", function()
  it("says how to give them", function()
    local a, b = lt.nn.Linear(1, 1), lt.nn.Linear(1, 1)
    for _, given in ipairs({ { a, b }, { a:parameters(), b:parameters() } }) do
      assert.error_matches(function()
        lt.optim.SGD(given)
      end, "For two models")
    end
  end)
end)
