-- Runs luatrain on the emulated GPU or, with LUATRAIN_SPEC_GPU set, on a real one.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")
local training = require("spec.support.training")

local cuda = { real = os.getenv("LUATRAIN_SPEC_GPU") ~= nil }

cuda.build = fs.split(host.executable)
cuda.emulator = fs.join(cuda.build, "spec/cuda/emulator/luatrain-emulator.so")
cuda.available = cuda.real or fs.kind(cuda.emulator) ~= nil

-- Options for training.run. The first-use check is off unless `env` turns it on.
function cuda.options(env, more)
  local options = more or {}
  options.env = { LUATRAIN_GPU_CHECK = "0", EMULATOR_FOLDER = support.temp_folder() }
  options.env.LUATRAIN_GPU_MODULE, options.timeout = not cuda.real and cuda.emulator or nil, 300
  for name, value in pairs(env or {}) do
    options.env[name] = value
  end
  return options
end

function cuda.run(code, env, more)
  return training.run(
    nil,
    { "-e", "lt.machine.use({ device = 'cuda' }) " .. code },
    cuda.options(env, more)
  )
end

-- Whether kernels.lua printed no difference, and ran its cases.
function cuda.all_agree(output)
  return tonumber(output:match("^(%d+) cases\n$") or 0) >= 90
end

return cuda
