---Learning rates by step.

---The share of the way from `min_lr` to `lr`, given the share of the decay that has passed.
---@type table<string, fun(passed: number): number>
local DECAYS = {
  constant = function()
    return 1
  end,
  linear = function(passed)
    return 1 - passed
  end,
  cosine = function(passed)
    return (1 + math.cos(math.pi * passed)) / 2
  end,
}

---During warm-up, step s uses lr x s / warmup_steps. The step after that has the full rate, and a
---decay would reach `min_lr` one step after the last, so no update is wasted.
---@param opt table `schedule`, `lr`, `min_lr`, `warmup_steps` and `gamma`, read at each call
---@param steps integer the run's length
---@param steps_per_epoch? integer for the schedule `step`
---@return fun(step: integer): number rate for a step, from 1
local function schedule(opt, steps, steps_per_epoch)
  if opt.schedule ~= "step" and not DECAYS[opt.schedule or "constant"] then
    error(
      "schedule: it must be constant, linear, cosine or step, not " .. tostring(opt.schedule),
      0
    )
  end
  return function(step)
    local lr, warmup = opt.lr, opt.warmup_steps or 0
    local floor = math.min(opt.min_lr or 0, lr)
    if step <= warmup then return lr * step / warmup end
    if opt.schedule == "step" then
      return math.max(floor, lr * opt.gamma ^ math.floor((step - 1) / (steps_per_epoch or steps)))
    end
    local passed = math.min(1, (step - 1 - warmup) / math.max(1, steps - warmup))
    return floor + (lr - floor) * DECAYS[opt.schedule or "constant"](passed)
  end
end

return schedule
