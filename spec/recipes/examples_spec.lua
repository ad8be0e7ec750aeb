local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local lt = require("luatrain")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local SMALL = "--seq_len 16 --max_steps 8 --log_every 1 --dtype f32 --adam_eps 1e-5 --lr 0.003 "
local DATA = {
  -- 25 rows to train on, so the fifth step has one, and a rank has none.
  classifier = "--data labels.jsonl --target_field label --val_fraction 0.17",
  weighted = "--data data.txt --data_form lines",
  average = "--data data.txt",
}

local function labelled_rows()
  return (
    training.text(30):gsub("[^\n]+", function(line)
      return ('{"text": "%s", "label": "%s"}'):format(line, line:find("be") and "yes" or "no")
    end)
  )
end

local function run(folder, name, flags, ranks)
  local recipe = { ("%s/examples/%s.lua"):format(host.root, name) }
  local words = training.words(recipe, SMALL, DATA[name], flags)
  local result = training.run(folder, words, { ranks = ranks })
  assert.not_matches("warning", result.stderr)
end

local function results(folder, output)
  local all = {}
  for _, name in ipairs({ "loss", "val_loss", "average_loss" }) do
    all = training.words(all, (training.metric(folder, name, output)))
  end
  return all
end

describe("an example recipe", function()
  local folder
  setup(function()
    folder = training.folder({ ["labels.jsonl"] = labelled_rows() })
  end)

  for name in pairs(DATA) do
    it(name .. " is short, and has the same losses sharded and across a stop", function()
      local source = fs.read(("%s/examples/%s.lua"):format(host.root, name))
      assert.is_true(select(2, source:gsub("\n", "")) < 70)
      run(folder, name, "--batch_size 6 --output_dir " .. name)
      local expected = results(folder, name)
      assert.equal(name == "average" and 10 or 9, #expected)
      for output, turns in pairs({
        sharded = { { "--batch_size 3 --fsdp", 2 } },
        resumed = { { "--batch_size 3 --fsdp --stop_after 3", 2 }, { "" } },
      }) do
        for _, turn in ipairs(turns) do
          run(folder, name, turn[1] .. " --output_dir " .. name .. output, turn[2])
        end
        assert.tensors_close(expected, results(folder, name .. output), 1e-4, output)
      end
    end)
  end

  for name in pairs(DATA) do
    it(name .. " heeds --arch, --save_every and --eval_every", function()
      local flags = "--max_steps 3 --save_every 2 --eval_every 2 --output_dir heeds" .. name
      run(
        folder,
        name,
        { "--arch", host.root .. "/examples/moe.lua", unpack(training.words(flags)) }
      )
      assert.same({ 2, 3 }, (select(2, training.metric(folder, "val_loss", "heeds" .. name))))
      local saved =
        fs.read(("%s/heeds%s/checkpoints/step-2/model-0.safetensors"):format(folder, name))
      assert.matches("router", saved)
    end)
  end

  for name in pairs(DATA) do
    it(name .. " scores only --eval_samples, until the last evaluation", function()
      local counts = {}
      for i, samples in ipairs({ 1, 0 }) do
        local output = "limited" .. name .. i
        local flags =
          "--max_steps 2 --eval_every 1 --val_fraction 0.3 --eval_samples %d --output_dir %s"
        run(folder, name, flags:format(samples, output))
        counts[i] = training.metric(folder, "val_tokens", output)
      end
      assert.is_true(counts[1][1] < counts[2][1])
      assert.same({ counts[2][1], counts[2][1] }, { counts[1][2], counts[2][2] })
    end)
  end

  it("weighted gives the stock loss with --focus 0", function()
    run(folder, "weighted", "--focus 0 --output_dir plain --data_form text")
    run(folder, "average", "--output_dir stock --schedule cosine")
    local stock = training.metric(folder, "loss", "stock")
    assert.tensors_close(stock, (training.metric(folder, "loss", "plain")), 1e-5)
  end)

  it("average exports the mean of the weights after each step", function()
    local weights = {}
    for i, flags in ipairs({ "--max_steps 1 --decay 0", "--max_steps 2 --decay 0", "--max_steps 2" }) do
      run(folder, "average", flags .. " --output_dir mean" .. i)
      weights[i] = lt.tensor(tensors.flat((lt.pretrained.load(folder .. "/mean" .. i))))
    end
    assert.is_true((weights[1] - weights[2]):abs():max():item() > 1e-3)
    assert.tensors_close((weights[1] + weights[2]) / 2, weights[3], 1e-6)
  end)
end)
