---The parts that run small cases: the GPU's specs, and the kernels under compute-sanitizer.
local cuda = require("spec.cuda.support")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")

local specs = {}

local RUN, FOLDER = host.root .. "/spec/run.lua", host.root .. "/spec/cuda"
local NVIDIA_KERNELS = { "cublas", "cudnn", "cutlass", "gemm", "gemv", "nvjet" }

---@param check gpu.Runner
---@return { file: string, name: string }[]
local function list(check)
  local paths = {}
  for _, name in ipairs(fs.list(FOLDER)) do -- the emulator's own specs may need the toolkit to load
    local path = fs.join(FOLDER, name)
    if name:find("_spec%.lua$") and fs.read(path):find("#gpu") then table.insert(paths, path) end
  end
  local job = check:start({ host.executable, RUN, "--list", "--tags", "gpu", unpack(paths) })
  local found, is_listed = {}, {}
  for file, name in check:finish(job):output():gmatch("([%w_]+%.lua):%d+: ([^\n]*#gpu [^\n]*)") do
    found[#found + 1] = { file = FOLDER .. "/" .. file, name = name }
    is_listed[FOLDER .. "/" .. file] = true
  end
  for _, path in ipairs(paths) do
    local _, name = fs.split(path)
    if not is_listed[path] then check:omit("%s, as this machine lacks what it needs", name) end
  end
  if job.status ~= 0 or not found[1] then check:blame("listing the specs", job) end
  return found
end

---@param check gpu.Runner
---@param spec { name: string, job: gpu.Job }
---@return boolean passed
local function judge(check, spec)
  local output = "\n" .. spec.job:output()
  local passed = spec.job.status == 0 and output:find("\n[1-9]%d* passed, 0 failed\n$") ~= nil
  local reason = spec.job.status == 0 and output:match("\nPENDING [^\n]*\n%s*([^\n]*)")
  if passed then
    check:say("ok: %s", spec.name)
  elseif reason then
    check:omit("%s (%s)", spec.name, (reason:gsub("^.-%.lua:%d+: ", "")))
  else
    check:blame(("the spec '%s'"):format(spec.name), spec.job)
  end
  return passed
end

---Each spec has a process of its own, so one that hangs or crashes hides no other.
---@param check gpu.Runner
function specs.run(check)
  local waiting, running, passed = {}, {}, 0
  local no_pair = (check.gpus or 0) < 2 and "it needs two GPUs" or check.no_mpirun
  for _, spec in ipairs(list(check)) do
    spec.filter = "--filter=^" .. spec.name:gsub("%p", "%%%0") .. "$"
    local is_pair = spec.name:find("#two_gpus")
    spec.name = spec.name:gsub("^.-#gpu ", ""):gsub(" #two_gpus", "")
    if is_pair and no_pair then check:omit("%s (%s)", spec.name, no_pair) end
    if not (is_pair and no_pair) then table.insert(waiting, spec) end
  end
  check:await(function()
    for i = #running, 1, -1 do
      if running[i].job:ended() and judge(check, table.remove(running, i)) then
        passed = passed + 1
      end
    end
    while waiting[1] and #running < check.opt.jobs do
      local spec = table.remove(waiting, 1)
      local env = { OMP_NUM_THREADS = "1" }
      spec.job = check:start({ host.executable, RUN, spec.filter, spec.file }, env)
      table.insert(running, spec)
    end
    return not running[1]
  end)
  for _, spec in ipairs(running) do
    judge(check, spec)
  end
  for _, spec in ipairs(waiting) do
    check:fail("no time was left for the spec '%s'", spec.name)
  end
  check:result("%d specs passed", passed)
end

---@param check gpu.Runner
---@param tool string
---@return gpu.Job
local function start_sanitizer(check, tool)
  local words =
    { "compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "5" }
  if tool == "memcheck" then -- luatrain checks its own calls, and the libraries' may fail on purpose
    table.insert(words, "--report-api-errors=no")
  end
  for _, name in ipairs(tool ~= "memcheck" and NVIDIA_KERNELS or {}) do -- slow, and not ours
    table.insert(words, "--kernel-name-exclude=kns=" .. name)
  end
  table.insert(words, host.executable)
  table.insert(words, FOLDER .. "/kernels.lua")
  local env = { LUATRAIN_NO_POOL = "1", LUATRAIN_GPU_CHECK = "0", OMP_NUM_THREADS = "1" }
  return check:start(words, env)
end

---@param check gpu.Runner
function specs.sanitize(check)
  if check.emulated then return check:skip("compute-sanitizer needs a real GPU") end
  local tools, jobs = { "memcheck", "racecheck", "synccheck" }, {}
  for i, tool in ipairs(tools) do
    jobs[i] = start_sanitizer(check, tool)
  end
  for i, job in ipairs(jobs) do
    local output = check:finish(job):output()
    if job.status == 127 then return check:skip("compute-sanitizer is not on the PATH") end
    if output:find("Device not supported") then
      return check:skip("compute-sanitizer does not support this device")
    end
    local summary = output:match("SUMMARY: ([^\n]*)")
    local own = output:gsub("=========[^\n]*\n", ""):gsub("[^\n]* GPUs are idle[^\n]*\n", "")
    if job.status == 0 and summary and cuda.all_agree(own) then
      check:result("%s: %s in %s", tools[i], summary, own:match("%d+ cases"))
    else
      check:blame(tools[i], job)
    end
  end
end

return specs
