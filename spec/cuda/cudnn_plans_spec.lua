-- The real cuDNN checks our graphs, picks engines and compiles kernels for an H100 that is not
-- there. The expected plans are those that NVIDIA's front end 1.18 gets from cuDNN 9.19 for `sdpa`
-- (composite) and the deterministic `sdpa_backward`.
local cuda = require("spec.cuda.support")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local training = require("spec.support.training")

local H100 = [[{"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
  "totalGlobalMem": 85000000000, "l2CacheSize": 52428800, "multiProcessorCount": 132,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000}]]

local ENV = {
  LUATRAIN_CUDNN = fs.join(cuda.build, "spec/cuda/emulator/luatrain-cudnn-offline.so"),
  EMULATOR_CUDNN_DEVICE = H100,
  EMULATOR_TRACE = "1",
}

if
  cuda.real
  or not cuda.available
  or not training.run(nil, "--version", cuda.options(ENV)).stdout:find("\ncudnn: 9%.19%.")
then
  return pending("these specs need the emulator and cuDNN 9.19")
end

-- A hash of all that the graph's results are made from, apart from the tensors' names.
local function digest(graph)
  local tensors, makers, results = {}, {}, 0
  for _, tensor in ipairs(graph.tensors) do
    tensors[tensor.name] = tensor
  end
  for _, node in ipairs(graph.nodes) do
    makers[node.matC or node.Y] = node
  end
  local function hash(name)
    local facts, sum = {}, 0
    for _, fields in ipairs({ tensors[name], makers[name] }) do
      for key, value in pairs(fields) do
        local text = type(value) == "table" and table.concat(value, ",") or tostring(value)
        if value ~= name then
          facts[#facts + 1] = key .. (tensors[value] and hash(value) or text)
        end
      end
    end
    table.sort(facts)
    for character in table.concat(facts, " "):gmatch(".") do
      sum = (sum * 16807 + character:byte()) % 2147483647
    end
    return sum
  end
  for name in pairs(makers) do
    results = results + (tensors[name].isVirtual and 0 or hash(name))
  end
  return results
end

local function plans_for(shape)
  local options, plans = cuda.options(ENV), {}
  local code = "lt.machine.use({ device = 'cuda' }) dofile(%q).launch(%q)"
  code = code:format(host.root .. "/spec/cuda/cudnn.lua", json.encode({ shape }))
  local outcome = json.decode(training.run(nil, { "-e", code }, options).stdout)[1]
  assert.same({ passes = 2, plans = 2 }, outcome)
  for i = 1, 2 do
    local call = json.decode(fs.read(("%s/plan%d.json"):format(options.env.EMULATOR_FOLDER, i)))
    local kernel = call.plan.engine.payload.kernels[1].kernelName
    plans[i] =
      { kernel:match("sm%d+_.*_knob_%d+"), call.workspace, digest(call.plan.operationGraph) }
  end
  return plans
end

local FORWARD, BACKWARD = "sm90_flash_fprop_wgmma_f16_knob_7", "sm90_flash_bprop_wgmma_f16_knob_26"

describe("the real cuDNN", function()
  it("plans GPT-2's attention as it does for its front end", function()
    assert.same(
      { { FORWARD, 256, 1499918031 }, { BACKWARD, 805306624, 2942379703 } },
      plans_for({ sizes = { 32, 1024, 12, 12, 64 }, packed = true, causal = true })
    )
  end)

  it("takes and refuses what its stand-in does", function()
    local code = ("dofile(%q).try(false)"):format(host.root .. "/spec/cuda/cudnn.lua")
    local real = cuda.run(code, ENV).stdout
    assert.matches(": taken\n.*: refused\n", real)
    assert.equal(real, cuda.run(code).stdout)
  end)

  it("plans grouped heads with no mask as it does for its front end", function()
    assert.same(
      { { FORWARD, 256, 1569727586 }, { BACKWARD, 524544, 2586529005 } },
      plans_for({ sizes = { 2, 128, 4, 2, 64 }, packed = true })
    )
  end)
end)
