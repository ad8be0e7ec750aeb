---The first two parts: what the machine has, and whether luatrain starts on its GPU.
local PATHS = require("luatrain.kernel.gpu.check").PATHS
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")

local machine = {}

local FIND_MODULES = [[import importlib.metadata as m, sys
print("Python", sys.version.split()[0], "at", sys.executable)
for d in m.distributions():
    name = (d.metadata["Name"] or "").lower()
    if name in ("torch", "transformers", "triton") or name.startswith("nvidia-cudnn"):
        print(name, d.version)]]

local START = { host.executable, host.root .. "/scripts/gpu/start.lua" }

---@return string[] names of the fast paths
function machine.fast_paths()
  local names = {}
  for i, path in ipairs(PATHS) do
    names[i] = path.name
  end
  return names
end

---@param check gpu.Runner
---@param name string of a fast path, or several with commas
---@return table env that switches it off, beside those that are off already
function machine.without(check, name)
  local before = check.env.LUATRAIN_GPU_WITHOUT or os.getenv("LUATRAIN_GPU_WITHOUT")
  return { LUATRAIN_GPU_WITHOUT = (before and before .. "," or "") .. name }
end

---@param check gpu.Runner
---@param driver gpu.Job nvidia-smi, which also makes the device files of a driver that lacks them
local function choose_device(check, driver)
  local has_driver = driver.status == 0 or fs.kind("/dev/nvidiactl") or fs.kind("/dev/dxg")
  check.emulated = check.opt.emulator or not has_driver
  if not check.emulated then
    check.env.LUATRAIN_SPEC_GPU = "1"
    return check:quote(driver:output())
  end
  local emulator = fs.join(fs.split(host.executable), "spec/cuda/emulator/luatrain-emulator.so")
  check.env.LUATRAIN_SPEC_GPU, check.env.LUATRAIN_GPU_MODULE = false, emulator
  check:result(
    "NO REAL GPU IS CHECKED (%s): this is the emulator, at small sizes, and its times mean nothing",
    check.opt.emulator and "--emulator" or "the machine has no driver"
  )
  if not fs.kind(emulator) then check:fail("this build has no emulator: it needs CUDA and NCCL") end
end

---@param check gpu.Runner
function machine.describe(check)
  local driver = check:start_tool({ "nvidia-smi" })
  local python = check:start_tool({ check.opt.python, "-c", FIND_MODULES })
  local version = check:start({ host.executable, "--version" })
  local mpirun = check:start({ "mpirun", "--allow-run-as-root", "-np", "1", "true" })
  choose_device(check, check:finish(driver, 0.7))
  if check:finish(version, 0.7).status == 0 then
    check:quote(version:output())
  else
    check:blame("luatrain --version", version)
  end

  for name in check:finish(python):output():gmatch("\n(%l+) ") do
    check.modules[name] = true
  end
  check:quote(python.status == 127 and "There is no Python." or python:output())
  if not python.status then -- a cold disk must not cost all the comparisons
    check:blame("Python", python)
    check.modules = { torch = true, transformers = true }
  end

  if check:finish(mpirun):output():find("unable to find network interfaces") then
    check.no_mpirun = "mpirun needs a network interface, and not even the loopback is up"
  elseif mpirun.status ~= 0 then
    check.no_mpirun = "mpirun does not start"
    check:blame("mpirun", mpirun)
  end
end

---Looks for settings under which luatrain does start, so that the other parts can tell more.
---@param check gpu.Runner
---@return gpu.Job? job that started
local function start_otherwise(check)
  local choices, jobs, all = { {} }, {}, table.concat(machine.fast_paths(), ",")
  for _, name in ipairs(machine.fast_paths()) do
    table.insert(choices, machine.without(check, name))
  end
  table.insert(choices, machine.without(check, all))
  table.insert(choices, { LUATRAIN_GPU_CHECK = "0" })
  for i, env in ipairs(choices) do
    jobs[i] = check:start(START, env)
  end
  check:await(function()
    for _, job in ipairs(jobs) do
      if not job:ended() then return false end
    end
    return true
  end)
  for i, job in ipairs(jobs) do
    local name, value = next(choices[i])
    if job.status == 0 then
      if name then check.env[name] = value end
      check:result("the other parts run with %s", name and name .. "=" .. value or "no change")
      return job
    end
  end
end

---@param check gpu.Runner
function machine.start(check)
  local job = check:finish(check:start(START), 0.65) ---@type gpu.Job?
  if job.status ~= 0 then
    check:blame("luatrain's start on the GPU", job)
    job = start_otherwise(check)
    if not job then return end
  end
  local output = "\n" .. job:output()
  check:quote(job:output())
  check.gpus = tonumber(output:match("\n(%d+) GPUs\n"))
  check.device = output:match("\ncuda %(([^\n]*)%)")
  check:result("%s; GPUs in all: %d", check.device, check.gpus)
  check:remember(output:match("\n(cuDNN: [^\n]*)"))
  for warning in output:gmatch("\nwarning: ([^\n]*)") do
    if warning:find("disagrees with the CPU") then
      check:fail("a fast path gave way: %s", warning)
    else
      check:result("warning: %s", warning)
    end
  end
  if (check.env.LUATRAIN_GPU_CHECK or os.getenv("LUATRAIN_GPU_CHECK")) == "0" then
    check:omit("the fast paths' comparison with the CPU, as LUATRAIN_GPU_CHECK is 0")
  elseif not output:find("disagrees with the CPU") then
    check:result("no fast path gave way")
  end
end

return machine
