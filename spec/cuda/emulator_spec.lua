local cuda = require("spec.cuda.support")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")

if cuda.real or not cuda.available then
  return pending("the emulator's specs need a build with the CUDA toolkit")
end

local KERNELS = { host.root .. "/spec/cuda/kernels.lua" }
local REDUCE = "local x = lt.ones(300) * 2; print(lt.dist.all_reduce(x):sum():item())"

describe("the emulator", function()
  for fault, message in pairs({
    barrier = "at size",
    bounds = "a kernel went out of bounds",
    ["host read"] = "the host touched device memory",
  }) do
    it("fails the kernel suite for a planted fault: " .. fault, function()
      local result =
        support.run(KERNELS, cuda.options({ EMULATOR_FAULT = fault, LUATRAIN_NO_POOL = "1" }))
      assert.matches(message, result.stdout .. result.stderr)
    end)
  end

  it("gives a wrong sum when the event before or after a collective is missing", function()
    assert.equal("1200\n1200\n", cuda.run(REDUCE, { EMULATOR_EAGER = "2" }, { ranks = 2 }).stdout)
    for fault, eager in pairs({ ["event before"] = "2", ["event after"] = "1" }) do
      assert.not_matches(
        "1200",
        cuda.run(REDUCE, { EMULATOR_FAULT = fault, EMULATOR_EAGER = eager }, { ranks = 2 }).stdout
      )
    end
  end)

  it("refuses what the real libraries refuse", function()
    local code = "local ffi = require('ffi'); ffi.cdef('const char *emulator_try_limits(void);') "
      .. "io.write(ffi.string(ffi.load(os.getenv('LUATRAIN_GPU_MODULE')).emulator_try_limits()))"
    local count = 0
    for name, outcome in cuda.run(code).stdout:gmatch("([^\n]*): (%a+)\n") do
      assert.equal(name:find("^sound") and "taken" or "refused", outcome, name)
      count = count + 1
    end
    assert.equal(33, count)
  end)
end)

describe("the real module", function()
  it("is linked to cuBLAS, and its attention uses tensor cores", function()
    assert.truthy(fs.read(cuda.build .. "/luatrain-cuda.so"):find("libcublas.so", 1, true))
    local ptx = support.temp_folder() .. "/attention.ptx"
    local source = host.root .. "/kernels/cuda/attention_tiled.cu"
    assert.equal(
      0,
      support.execute(
        { "nvcc", "-std=c++17", "-arch=sm_80", "-ptx", "-I", host.root, source, "-o", ptx },
        { timeout = 300 }
      ).status
    )
    assert.truthy(fs.read(ptx):find("mma.sync.aligned.m16n8k16", 1, true))
  end)
end)
