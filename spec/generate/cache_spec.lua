local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local lt = require("luatrain")
local notes = require("spec.support.notes")
local support = require("spec.support")
local tensors = require("spec.support.tensors")

local CONFIG = { vocab_size = 23, max_length = 40, layers = 2, heads = 2, d_model = 8 }
local PROMPTS = { { 3, 1, 4, 1, 5 }, { 9, 2 } }

-- The class of a stock model's file, with one replacement.
local function edited(name, from, to)
  local text, count = fs.read(("%s/lua/luatrain/models/%s.lua"):format(host.root, name))
    :gsub(from, to)
  assert.is_true(count > 0)
  return lt.pretrained.arch(support.temp_folder({ ["mine.lua"] = text }) .. "/mine.lua")
end

-- What was said, the rows of the last pass, and the outputs.
local function generate(model)
  local forward, rows, outputs = model.forward, nil, nil
  function model.forward(self, tokens, ...)
    rows = #tokens
    return forward(self, tokens, ...)
  end
  local said = notes(function()
    outputs = lt.generate(model, PROMPTS, { max_tokens = 10, temperature = 1, seed = 1 })
  end)
  model.forward = nil
  return said, rows, outputs
end

local function uncached(model)
  model.cacheable = false
  return select(3, generate(model))
end

describe("generation's cache", function()
  for name, folder in pairs({ gpt2 = "gpt2", llama = "qwen3", t5 = "t5-gated", reasoner = false }) do
    it("serves a copy of a stock model with a local renamed: " .. name, function()
      local config = folder and lt.pretrained.load(support.fixture("models/" .. folder)).config
      local model = edited(name, "%f[%w]x%f[^%w_]", "stream")(config or CONFIG)
      local found = { generate(model) }
      assert.same({ "", 2, uncached(model) }, found)
    end)
  end

  for name, make in pairs({
    ConvolutionModel = function()
      return lt.pretrained.arch(host.root .. "/examples/convolution.lua")(CONFIG)
    end,
    MaskedModel = function()
      return lt.pretrained.arch(host.root .. "/examples/masked.lua")(CONFIG)
    end,
    GPT2 = function()
      return edited("gpt2", "causal = true", "causal = false")(CONFIG)
    end,
  }) do
    it("is left out, with one note, where it would be wrong: " .. name, function()
      local model = make()
      local said, rows, outputs = unpack(tensors.in_bf16(function()
        return { generate(model) }
      end))
      assert.matches("^" .. name .. " cannot use a cache[^\n]*outside lt.attention[^\n]*\n$", said)
      assert.equal(25, rows)
      assert.equal("", (generate(model)))
      assert.same(
        outputs,
        tensors.in_bf16(function()
          return uncached(model)
        end)
      )
      model.cacheable = true
      assert.equal(2, (select(2, generate(model))))
    end)
  end

  it("serves a mixture of experts, and its trial is hidden from hooks", function()
    local model, calls = lt.pretrained.arch(host.root .. "/examples/moe.lua")(CONFIG), 0
    model.norm:hook({
      output = function()
        calls = calls + 1
      end,
    })
    assert.same({ "", 2 }, { unpack({ generate(model) }, 1, 2) })
    assert.equal(10, calls)
  end)

  it("is left out for a model that fails with one, and not for a model that is sharded", function()
    local Fussy = lt.nn.class("Fussy", require("luatrain.models.gpt2"))
    function Fussy:forward(tokens, sequences)
      assert(sequences.positions[1]:item() == 0, "no start")
      return self.wte(tokens)
    end
    local said, rows = generate(Fussy(CONFIG))
    assert.matches("^Fussy cannot use a cache.*no start", said)
    assert.equal(25, rows)
    local code = [[lt.machine.use({ dtype = "bf16" })
      local model = lt.dist.parallel(lt.pretrained.load(%q), { fsdp = true })
      for _ = 1, 2 do
        local text = table.concat(lt.generate(model, { { 1 } }, { max_tokens = 9, temperature = 9 })[1], " ")
        local all = lt.dist.collect(text)
        if lt.dist.rank == 0 then print(all[1] == all[2], text ~= last) end
        last = text
      end]]
    local result = support.run(
      { "-e", code:format(support.fixture("models/llama3")) },
      { ranks = 2 }
    )
    assert.same({ "true\ttrue\ntrue\ttrue\n", "" }, { result.stdout, result.stderr })
  end)

  it("is given up once training has made a layer mix rows", function()
    local Late = lt.nn.class("Late", lt.nn.LanguageModel)
    function Late:init()
      self.config, self.tokens, self.gain = CONFIG, lt.nn.Embedding(23, 8), lt.nn.parameter({ 8 })
    end
    function Late:forward(tokens, sequences)
      local x = self.tokens(tokens)
      local before = lt.cat({ x:narrow(1, 1, 1), x:narrow(1, 1, #x - 1) })
      return x + before * sequences.positions:gt(0):unsqueeze(2) * self.gain
    end
    function Late:head()
      return self.tokens.weight
    end
    local model = Late()
    local optimizer = lt.optim.AdamW(model:parameters(), { lr = 0.1 })
    assert.equal(2, (select(2, generate(model))))
    model:loss(lt.data.batch(PROMPTS)):backward()
    optimizer:step()
    assert.equal(25, (select(2, generate(model))))
  end)
end)
