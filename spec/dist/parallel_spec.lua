local host = require("luatrain.util.host")
local lt = require("luatrain")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

-- 61 uneven lines to train on, so an epoch's last step has 1 sample, and 7 to validate on.
local JOB = "--data_form lines --dropout 0.1 --max_steps 20 --adam_eps 1e-5 --clip 0.5 "

local function train(flags, ranks)
  local folder = training.folder({ ["data.txt"] = training.text(68) })
  training.tiny(folder, JOB .. flags, { ranks = ranks })
  return {
    loss = training.metric(folder, "loss"),
    grad_norm = training.metric(folder, "grad_norm"),
    val_loss = training.metric(folder, "val_loss"),
    weights = tensors.flat((lt.pretrained.load(folder .. "/run"))),
  }
end

describe("a step, however it is split", function()
  local expected
  setup(function()
    expected = train("--batch_size 12")
    assert.equal(20, #expected.loss)
  end)

  for _, split in ipairs({
    { "--batch_size 3 --grad_accum 4" },
    { "--batch_size 12 --recompute" },
    { "--batch_size 3 --grad_accum 2", 2 },
    { "--batch_size 3", 4 },
    { "--batch_size 4 --shard_optimizer", 3 },
    { "--batch_size 2 --grad_accum 3 --fsdp", 2 },
    { "--batch_size 4 --fsdp --recompute", 3 },
    { "--batch_size 3 --fsdp", 4 },
  }) do
    it(("trains the same model with %s on %d"):format(split[1], split[2] or 1), function()
      for name, actual in pairs(train(split[1], split[2])) do
        assert.tensors_close(expected[name], actual, 1e-4, name)
      end
    end)
  end

  it("copes with unused, frozen and twice-used parameters, and with passes after a sync", function()
    local result = training.run(nil, { host.root .. "/spec/dist/odd_models.lua" }, { ranks = 2 })
    assert.equal("plain\nshard_optimizer\nfsdp\n", result.stdout)
  end)

  it("trains a second module as on one rank, and refuses one that was never laid out", function()
    assert.equal(
      "recompute\nshard_optimizer\nfsdp\ntwo optimizers\nused by one rank\nnever laid out\n"
        .. "per rank\n",
      training.run(nil, { host.root .. "/spec/dist/two_modules.lua" }, { ranks = 2 }).stdout
    )
  end)
end)

describe("a pass on two ranks", function()
  local function events(...)
    return training.run(nil, { host.root .. "/spec/dist/timing.lua", ... }, { ranks = 2 }).stdout
  end

  it("sends each block's gradients before the next block's are made", function()
    assert.equal("f1 f2 f3 f4 b4 send b3 send b2 send b1 send end\n", events())
  end)

  it("holds only the running block and the next one under --fsdp", function()
    assert.equal(
      "f1(12) f2(23) f3(34) f4(4) b4(34) send b3(23) send b2(12) send b1(1) send end()\n",
      events("fsdp")
    )
  end)
end)
