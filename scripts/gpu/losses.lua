---The parts that train a model in `transformers` and in luatrain, and compare the two.
local agreement = require("scripts.gpu.agreement")
local host = require("luatrain.util.host")
local machine = require("scripts.gpu.machine")

-- Rounding to bf16 moves the decoders' losses by about 0.001, and T5's, whose attention scores are
-- not scaled, by up to 0.01.
local TOLERANCES = { gpt2 = 0.01, llama = 0.01, t5 = 0.03 }

---@param check gpu.Runner
---@param folder string
---@param env? table
---@return table? run
local function train(check, folder, env)
  local script = host.root .. "/scripts/gpu/train.lua"
  local job = check:start({ host.executable, script, "--folder", folder, "--device", "cuda" }, env)
  return check:finish_alone(job, env and 1 or 0.7):figures() or check:blame("luatrain", job)
end

---@param check gpu.Runner
---@param title string
---@param run table
local function show(check, title, run)
  local words = {}
  for i, loss in ipairs(run.losses) do
    words[i] = type(loss) == "number" and ("%.3f"):format(loss) or loss
  end
  check:say("    %-9s%s", title, table.concat(words, " "))
end

---@param check gpu.Runner
---@param peer gpu.Job
---@param folder string
---@param tolerance number
local function compare(check, peer, folder, tolerance)
  check:await(function()
    return peer:ready() or peer:ended()
  end, 0.6)
  peer:release()
  local expected = check:finish_alone(peer, 0.7):figures(true)
  if not expected then return check:blame("PyTorch", peer) end
  check:result("%s", peer:output():match("[%d,]+ weights[^\n]*"))
  show(check, "PyTorch", expected)
  local own = train(check, folder)
  if own then
    show(check, "luatrain", own)
    local agrees, description = agreement(expected, own, tolerance)
    check[agrees and "result" or "fail"](check, "%s", description)
    check:result(
      "a step takes %.1f ms, which is %.2f times as fast as eager transformers",
      own.step_ms,
      expected.step_ms / own.step_ms
    )
    local refusal = own.cudnn.refusal and ", and refused a shape: " .. own.cudnn.refusal or ""
    check:result(
      "cuDNN ran %d passes of attention, the start's check included%s",
      own.cudnn.passes,
      refusal
    )
    if agrees then return end
  end
  own = train(check, folder, machine.without(check, table.concat(machine.fast_paths(), ",")))
  if own then
    local agrees, description = agreement(expected, own, tolerance)
    check:result("with no fast path, the runs %s: %s", agrees and "agree" or "differ", description)
  end
end

---@param model "gpt2"|"llama"|"t5"
---@return fun(check: gpu.Runner) run
---@return fun(check: gpu.Runner) prepare
return function(model)
  local peer, folder
  local function prepare(check)
    if not (check.modules.torch and check.modules.transformers) then return end
    folder = check.scratch .. "/" .. model
    peer = check:start_tool({
      check.opt.python,
      host.root .. "/scripts/peer/peer_losses.py",
      model,
      folder,
      check.emulated and "--small" or "--device=cuda",
      "--shrink=" .. check.opt.shrink,
    })
  end
  local function run(check)
    if not peer then return check:skip("it needs Python with PyTorch and transformers") end
    compare(check, peer, folder, TOLERANCES[model])
  end
  return run, prepare
end
