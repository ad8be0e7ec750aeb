local fs = require("luatrain.io.fs")
local lt = require("luatrain")
local support = require("spec.support")
local training = require("spec.support.training")

local SPEECHES = "President;Year;Speech\n"
  .. ("'Ann O''Lee';1;'aaaa; aaaaaaaaa'\nBo;2;'bbbbbbb\nbbbbbbb'\n"):rep(19)
local JOB = "gpt2_trainer --data speeches.csv --layers 1 --heads 1 --d_model 16 --seq_len 8 "
  .. "--dtype f32 --log_every 1 --snapshot_path run "

describe("the gpt2_trainer recipe", function()
  it("gives each speaker a token that chooses the voice", function()
    local folder = support.temp_folder({ ["speeches.csv"] = SPEECHES })
    training.run(folder, JOB .. "--epochs 12 --grad_accum 4 --lr 0.02 --save_every 0")
    assert.equal(257, lt.tokenizer.load(folder .. "/run"):id("<President: Ann O'Lee>"))
    for prompt, text in pairs({
      ["<President: Ann O'Lee>"] = "aaa\n",
      ["<President: Bo>"] = "bbb\n",
    }) do
      local words =
        training.words("generate --model run --temperature 0 --max_tokens 3 --prompt", { prompt })
      assert.equal(text, training.run(folder, words).stdout)
    end
  end)

  it(
    "takes a short last step, keeps the log file's lines, and repeats no epoch after a resume",
    function()
      local whole, split =
        support.temp_folder({ ["speeches.csv"] = SPEECHES }),
        support.temp_folder({ ["speeches.csv"] = SPEECHES })
      training.run(whole, JOB .. "--epochs 2 --batch_size 64 --grad_accum 1") -- 68 windows make steps of 64 and 4
      training.run(split, JOB .. "--epochs 2 --batch_size 1 --stop_after 2", { ranks = 2 })
      training.run(split, JOB, { ranks = 2 })
      assert.equal(4, #training.metric(whole, "loss"))
      assert.tensors_close(training.metric(whole, "loss"), training.metric(split, "loss"), 1e-4)
      assert.tensors_close(
        training.metric(whole, "val_loss"),
        training.metric(split, "val_loss"),
        1e-4
      )
      assert.matches(
        "^%[GPU0%] Epoch 0 | Batchsize: 1 | Steps: 34\n%[GPU1%][^\n]*\nTrain Loss: [%d.]+\nValidation Loss: [%d.]+\n"
          .. "Epoch 0 | Training snapshot saved at run/checkpoints/step%-2\n"
          .. "Resuming training from snapshot at Epoch 1\n%[GPU0%] Epoch 1 ",
        fs.read(split .. "/run/log.txt")
      )
    end
  )
end)
