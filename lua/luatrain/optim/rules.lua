---How each optimizer updates a run of adjacent weights.
local core = require("luatrain._core")

---@class luatrain.UpdateRun
---@field weights Tensor
---@field grads Tensor
---@field grad_scale Tensor multiplies the gradients; not finite if the step is to be skipped
---@field step Tensor this update's number, from 1
---@field rounded? Tensor receives the new weights in bf16
---@field whole? fun(part: Tensor): Tensor for a rule on matrices: one from the ranks' parts of it
---@field own? fun(matrix: Tensor): Tensor and this rank's part of one
---@field [string] Tensor the rule's state

---@class luatrain.Rule
---@field defaults table<string, any>
---@field state fun(settings: table): string[] the names of what it keeps for each weight
---@field suits? fun(info: luatrain.Info): boolean makes it a rule on single matrices; AdamW takes
---the parameters that it does not suit
---@field update fun(run: luatrain.UpdateRun, settings: table)

---@param decoupled boolean
---@param weight_decay number
---@return luatrain.Rule
local function adam(decoupled, weight_decay)
  return {
    defaults = { beta1 = 0.9, beta2 = 0.999, adam_eps = 1e-8, weight_decay = weight_decay },
    state = function()
      return { "mean", "square" }
    end,
    update = function(run, settings)
      settings.eps, settings.decoupled = settings.adam_eps, decoupled
      core.adam(run, settings)
    end,
  }
end

---@type table<string, luatrain.Rule>
return {
  adamw = adam(true, 0.01),
  adam = adam(false, 0),
  muon = require("luatrain.optim.muon"),
  sgd = {
    defaults = { momentum = 0, nesterov = false, weight_decay = 0 },
    state = function(settings)
      return { settings.momentum > 0 and "velocity" or nil }
    end,
    update = function(run, settings)
      core.sgd(run, settings)
    end,
  },
}
