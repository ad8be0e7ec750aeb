---Muon (Jordan et al. 2024): momentum, made nearly orthogonal. As in PyTorch's Muon with
---`match_rms_adamw`, an update has about the size of AdamW's, so the same rate suits both.
local precision = require("luatrain.tensor.precision")
local where = require("luatrain.ops.elementwise").where

local ROUNDS, A, B, C = 5, 3.4445, -4.7750, 2.0315

---Newton-Schulz iteration: it moves the singular values near 1, and keeps the singular vectors.
---@param matrix Tensor
---@return Tensor
local function orthogonalise(matrix)
  if matrix:size(1) > matrix:size(2) then
    return orthogonalise(matrix:transpose(1, 2)):transpose(1, 2)
  end
  local x = (matrix / matrix:norm():maximum(1e-7)):to(precision.get())
  for _ = 1, ROUNDS do
    local gram = x:matmul(x:transpose(1, 2))
    x = x * A + (gram * B + gram:matmul(gram) * C):matmul(x)
  end
  return x
end

---@type luatrain.Rule
return {
  defaults = { muon_momentum = 0.95, muon_scale = 1, weight_decay = 0.1 },
  suits = function(info)
    return #info.shape == 2 and not info.is_table
  end,
  state = function()
    return { "velocity" }
  end,
  update = function(run, settings)
    local keep, lr = settings.muon_momentum, settings.lr * settings.muon_scale
    local grads = run.grads * run.grad_scale
    local velocity = run.velocity * keep + grads * (1 - keep)
    local direction = orthogonalise(run.whole(velocity * keep + grads * (1 - keep)))
    local size = 0.2 * math.sqrt(math.max(direction:size(1), direction:size(2)))
    local weights = run.weights * (1 - lr * settings.weight_decay)
      - run.own(direction):to("f32") * (lr * size)
    local sound = run.grad_scale:isfinite()
    run.velocity:copy_(where(sound, velocity, run.velocity))
    run.weights:copy_(where(sound, weights, run.weights))
    if run.rounded then run.rounded:copy_(run.weights) end
  end,
}
