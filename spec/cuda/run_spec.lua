local cuda = require("spec.cuda.support")
local host = require("luatrain.util.host")
local training = require("spec.support.training")

if cuda.real or not cuda.available then
  return pending("the emulator's specs need a build with the CUDA toolkit")
end

describe("a run on the emulated GPU", function()
  it("notices a bad step that logs nothing, and no step waits for that", function()
    local code = ("local counts = dofile(%q) "):format(host.root .. "/spec/cuda/counts.lua")
      .. [[
      local run = lt.Run({ output_dir = "run", max_steps = 8 })
      local model = lt.dist.parallel(lt.nn.Linear(2, 2))
      local optimizer = lt.optim.SGD((model:parameters()))
      local loader = lt.data.Loader(lt.data.list({ { 1, 2 } }))
      run:resume({ model = model, optimizer = optimizer, loader = loader })
      local live, before = counts.library.emulator_counts()
      for step in run:steps(loader) do
        if step == 3 then before = live.waits end
        if step == 8 then print(live.waits - before) end
        local loss = model(lt.ones(1, 2)):sum() * (step == 4 and 0 / 0 or 1)
        loss:backward()
        optimizer:step(0.1)
      end
      print(live.waits > before)]]
    local result = cuda.run(code)
    assert.equal("0\ntrue\n", result.stdout)
    training.says("step 4: the loss or the gradient is not finite", result)
  end)
end)
