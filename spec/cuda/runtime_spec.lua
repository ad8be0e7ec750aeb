local cuda = require("spec.cuda.support")
local training = require("spec.support.training")

if cuda.real or not cuda.available then
  return pending("the emulator's specs need a build with the CUDA toolkit")
end

local REDUCE = "local x = lt.ones(300) * 2; print(lt.dist.all_reduce(x):sum():item())"

describe("choosing a device", function()
  local CHOOSE = { "-e", "print(lt.machine.use({ device = 'auto', dtype = 'auto' }))" }

  it("takes a GPU, checks it, and tells of the idle ones", function()
    local result = training.run(nil, CHOOSE, cuda.options({ LUATRAIN_GPU_CHECK = "1" }))
    assert.matches("^cuda %(emulated GPU 0%), in bf16", result.stdout)
    assert.matches(
      "^3 of this host's 4 GPUs are idle. To use them all: mpirun %-np 4 [^\n]*\n$",
      result.stderr
    )
    assert.matches(
      "emulated GPU 1",
      training.run(nil, CHOOSE, cuda.options({}, { ranks = 2 })).stdout
    )
  end)

  it(
    "gives up the tiled attention if that disagrees with the CPU, and stops for the rest",
    function()
      local result = training.run(
        nil,
        CHOOSE,
        cuda.options({ LUATRAIN_GPU_CHECK = "1", EMULATOR_FAULT = "tensor core" })
      )
      training.says("the slower plain path is used", result)
      local env = { LUATRAIN_GPU_CHECK = "1", EMULATOR_FAULT = "barrier" }
      training.says("kernels disagree with the CPU's", cuda.run("", env, { status = 1 }))
    end
  )

  it("names the cause when there is no GPU to use", function()
    for message, env in pairs({
      ["the driver sees no GPU"] = { EMULATOR_DEVICES = "0" },
      ["needs compute capability 8.0"] = { EMULATOR_MAJOR = "7" },
      ["this build has no cuda module"] = { LUATRAIN_GPU_MODULE = "/no/such.so" },
    }) do
      training.says(message, cuda.run("", env, { status = 2 }))
    end
  end)
end)

describe("the GPU's runtime", function()
  it("reports running out of memory, and a bad index", function()
    training.says(
      "out of memory on cuda: a tensor needs 400.0 MB",
      cuda.run("lt.zeros(1e8)", { EMULATOR_MEGABYTES = "200" }, { status = 1 })
    )
    training.says(
      "outside its table",
      cuda.run("lt.embedding(lt.ones(2, 2), lt.range(2, 2)):totable()", {}, { status = 1 })
    )
  end)

  it("ends the job when NCCL reports an error", function()
    local env = { EMULATOR_FAULT = "network" }
    training.says("network error", cuda.run(REDUCE, env, { ranks = 2, status = 1 }))
  end)

  it("rounds a product's inputs only when TF32 is asked for", function()
    local code =
      "local x = lt.full({ 1, 1 }, 1 + 2 ^ -12); print(x:matmul(lt.ones(1, 1)):item() == 1) "
    assert.equal(
      "false\ntrue\n",
      cuda.run(code .. "lt.machine.use({ tf32 = true }) " .. code).stdout
    )
  end)
end)
