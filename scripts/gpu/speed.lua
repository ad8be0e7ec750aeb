---The parts that time recipes/bench.lua: beside PyTorch, by kernel, and without each fast path.
local host = require("luatrain.util.host")
local machine = require("scripts.gpu.machine")

local speed = {}

local BATCHES = { ["gpt2-long"] = 32, t5 = 64, cot = 256 }
local PROFILE_LINES, SUMMARY_LINES = 120, 9

---@param check gpu.Runner
---@param workload string
---@param words string[] the program, up to the workload's name
---@return string[] words
local function with_settings(check, workload, words)
  local settings = check.emulated and "char --batch 1 --length 8 --steps 1"
    or ("%s --batch %d --steps 20"):format(
      workload,
      math.ceil(BATCHES[workload] / check.opt.shrink)
    )
  for word in (settings .. " --dtype bf16"):gmatch("%S+") do
    table.insert(words, word)
  end
  return words
end

---@param check gpu.Runner
---@param workload string
---@param share number of the part's time
---@param how? { env: table?, profile: boolean? }
---@return table? figures
---@return gpu.Job
local function bench(check, workload, share, how)
  local words = { host.executable, "bench", "--device", "cuda", "--workload" }
  if how and how.profile then table.insert(words, 3, "--profile") end
  local job = check:start(with_settings(check, workload, words), how and how.env)
  local without = how and how.env and " without " .. how.env.LUATRAIN_GPU_WITHOUT or ""
  return check:finish_alone(job, share):figures() or check:blame("bench" .. without, job), job
end

---@param check gpu.Runner
---@param kind string
---@param peer gpu.Job
---@param own? table luatrain's figures
---@param is_target boolean whether the check fails without this comparison
local function time_peer(check, kind, peer, own, is_target)
  check:await(function()
    return peer:ready() or peer:ended()
  end, kind == "eager" and 0.4 or 0.85)
  peer:release()
  local figures = peer:ready() and check:finish_alone(peer):figures(true)
  peer:stop()
  if not figures then
    if is_target then return check:blame(kind .. " PyTorch", peer) end
    check:quote(peer:output(), 20)
    return check:omit("%s PyTorch, which %s", kind, peer.status and "failed" or "ran out of time")
  end
  check:result("%s PyTorch: %.1f ms, %d tokens/s", kind, figures.step_ms, figures.tokens_per_s)
  if not own then return end
  local ratio = figures.step_ms / own.step_ms
  local verdict = is_target and (ratio >= 1 and "; the target is MET" or "; the target is MISSED")
  check:result("luatrain is %.3f times as fast as %s PyTorch%s", ratio, kind, verdict or "")
end

---@param workload string
---@return fun(check: gpu.Runner) run
---@return fun(check: gpu.Runner) prepare compiles PyTorch's graph
function speed.beside_pytorch(workload)
  local peers, is_main = {}, workload == "gpt2-long"
  local function prepare(check)
    if check.emulated and not is_main or not check.modules.torch then return end
    local script = host.root .. "/scripts/peer/peer_torch.py"
    for _, kind in ipairs({ "eager", "compiled" }) do
      local words = { check.opt.python, script, "--wait", "--device" }
      table.insert(words, check.emulated and "cpu" or "cuda")
      if kind == "compiled" then table.insert(words, "--compile") end
      peers[kind] = check:start_tool(with_settings(check, workload, words))
    end
  end
  local function run(check)
    if check.emulated and not is_main then return check:skip("it needs a real GPU") end
    local own = bench(check, workload, 0.4)
    if own then
      local format = "luatrain, %s in bf16: %.1f ms a step, %d tokens/s"
      check:result(format, own.workload, own.step_ms, own.tokens_per_s)
    end
    if not peers.eager then return check:omit("PyTorch's times, which need Python with PyTorch") end
    time_peer(check, "eager", peers.eager, own, false)
    time_peer(check, "compiled", peers.compiled, own, is_main and not check.emulated)
  end
  return run, prepare
end

---@param check gpu.Runner
function speed.profile(check)
  local figures, job = bench(check, "gpt2-long", 1, { profile = true })
  if not figures then return end
  check:quote(job:output(), PROFILE_LINES)
  local lines = assert(job:output():match("\n(kernel .*)"), "no profile"):gmatch("[^\n]+")
  for _ = 1, SUMMARY_LINES do
    check:remember(lines() or "")
  end
end

---@param check gpu.Runner
function speed.fast_paths(check)
  local names = machine.fast_paths()
  if names[2] then table.insert(names, table.concat(names, ",")) end
  local usual = bench(check, "gpt2-long", 2 / (#names + 2))
  if usual then check:result("with all: %.1f ms a step", usual.step_ms) end
  for i, name in ipairs(names) do
    local share = math.min(1, 2 / (#names - i + 1))
    local figures = bench(check, "gpt2-long", share, { env = machine.without(check, name) })
    if figures then check:result("without %s: %.1f ms", name, figures.step_ms) end
  end
end

return speed
