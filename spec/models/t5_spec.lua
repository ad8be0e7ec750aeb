local json = require("luatrain.io.json")
local lt = require("luatrain")
local support = require("spec.support")
local tensors = require("spec.support.tensors")

describe("T5", function()
  for name, tied in pairs({ t5 = true, ["t5-gated"] = false }) do
    local folder = support.fixture("models/" .. name)
    local expected = json.read(folder .. "/expected.json")

    it("trains on uneven pairs and then decodes as transformers does: " .. name, function()
      local model, sources = lt.pretrained.load(folder), {}
      local optimizer =
        lt.optim.AdamW(model:parameters(), { lr = 0.02, weight_decay = 0.1, adam_eps = 1e-5 })
      for step, batch in ipairs(expected.batches) do
        local samples = {}
        for i, pair in ipairs(batch) do
          samples[i], sources[#sources + 1] =
            { source = pair[1], ids = { 0, unpack(pair[2]) } }, pair[1]
        end
        local loss = model:loss(lt.data.batch(samples))
        loss:backward()
        assert.tensors_close(expected.steps[step], { loss:item(), optimizer:clip(1):item() }, 1e-4)
        optimizer:step()
      end
      sources = { unpack(sources, 1, 12) }
      assert.same(
        expected.greedy,
        lt.generate(model, sources, { max_tokens = 12, stop_ids = { 1 } })
      )
      assert.same(
        expected.beams,
        lt.generate(model, sources, { max_tokens = 12, stop_ids = { 1 }, beams = 4 })
      )
    end)

    it("writes its kind of head for old and new readers alike: " .. name, function()
      local model, copy = lt.pretrained.load(folder), support.temp_folder() .. "/copy"
      lt.pretrained.save(model, nil, copy)
      local config = json.read(copy .. "/config.json")
      assert.matches(
        '"initializer_factor": 1.0,',
        require("luatrain.io.fs").read(copy .. "/config.json"),
        1,
        true
      )
      assert.same(
        { "t5", tied, tied },
        { config.model_type, config.tie_word_embeddings, config.scale_decoder_outputs }
      )
      assert.same(tensors.flat(model), tensors.flat((lt.pretrained.load(copy))))
    end)
  end
end)

describe("BLEU and chrF", function()
  it("equal sacreBLEU's", function()
    for _, case in ipairs(json.read(support.fixture("scores.json"))) do
      assert.tensors_close(case.bleu, lt.translation.bleu(case.outputs, case.references), 1e-9)
      assert.tensors_close(case.chrf, lt.translation.chrf(case.outputs, case.references), 1e-9)
    end
  end)
end)
