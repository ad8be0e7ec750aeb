local fs = require("luatrain.io.fs")
local json = require("luatrain.io.json")
local support = require("spec.support")
local training = require("spec.support.training")

local TINY = "t5 --layers 1 --d_model 16 --heads 2 --dtype f32 --log_every 1 --output_dir run "

local function pairs_folder()
  return support.temp_folder({ ["pairs.tsv"] = training.text(45):gsub("[^\n]+", "%0\t%0 !") })
end

describe("the t5 recipes", function()
  local trained, result
  setup(function()
    trained = pairs_folder()
    result = training.run(
      trained,
      TINY .. "--data pairs.tsv --val_fraction 0.2 --batch_size 6 --epochs 3 --adam_eps 1e-5"
    )
  end)

  it("shrink the vocabulary, save each epoch, and show translations and scores", function()
    training.says("too little text for 10000 tokens", result)
    assert.same({ "step-12", "step-18", "step-6" }, fs.list(trained .. "/run/checkpoints"))
    assert.matches("^source: .*\noutput: .*BLEU [%d.]+, chrF [%d.]+ on 9 pairs\n$", result.stdout)
    assert.same({ 18 }, select(2, training.metric(trained, "chrf")))
  end)

  it("train the same when sharded, recomputed, stopped and resumed", function()
    local folder = pairs_folder()
    local flags = TINY
      .. "--data pairs.tsv --val_fraction 0.2 --batch_size 1 --grad_accum 3 "
      .. "--epochs 3 --adam_eps 1e-5 --fsdp --recompute "
    training.run(folder, flags .. "--stop_after 8", { ranks = 2 })
    training.run(folder, flags, { ranks = 2 })
    for _, name in ipairs({ "loss", "val_loss", "chrf" }) do
      assert.tensors_close(
        training.metric(trained, name),
        training.metric(folder, name),
        1e-4,
        name
      )
    end
  end)

  it("learn the toy task with no data", function()
    local folder = support.temp_folder()
    training.run(folder, TINY .. "--max_steps 40")
    local losses = training.metric(folder, "loss")
    assert.is_true(losses[40] < losses[1] - 1)
  end)

  it("leave a model that generate and evaluate take", function()
    local lines = training.run(
      trained,
      "generate --model run --beams 2 --max_tokens 9",
      { stdin = "to be\nor\n" }
    ).stdout
    assert.matches("^[^\n]*\n[^\n]*\n$", lines)
    local metrics =
      json.decode(training.run(trained, "evaluate --model run --data pairs.tsv").stdout)
    assert.is_true(
      metrics.chrf >= 0
        and metrics.bleu <= 100
        and metrics.val_loss < training.metric(trained, "loss")[1]
    )
  end)

  it(
    "fine-tune with the Trainer's rate, and save the model alone, through a partner or not",
    function()
      local flags = "t5_finetune --model run --data pairs.tsv --val_fraction 0 "
        .. "--dtype f32 --max_steps 4 --save_steps 2 --log_every 1 "
      training.run(trained, flags .. "--output_dir direct", { ranks = 2 })
      training.run(trained, flags .. "--output_dir sent --transfer_group", { ranks = 2 })
      assert.tensors_close(
        { 5e-5, 3.75e-5, 2.5e-5, 1.25e-5 },
        training.metric(trained, "lr", "sent"),
        1e-12
      )
      assert.same({ "model-step-2" }, fs.list(trained .. "/sent/checkpoints"))
      assert.equal(training.weights(trained, "direct"), training.weights(trained, "sent"))
      assert.is_not.equal(training.weights(trained), training.weights(trained, "sent"))
      training.says(
        "needs two or more ranks",
        training.run(trained, flags .. "--transfer_group", { status = 2 })
      )
    end
  )
end)
