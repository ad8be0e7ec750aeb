---Judges a training run in bf16 by PyTorch's, from the same weights and batches.
local NORM_TOLERANCE = 0.05 -- relative. Adam hides a gradient's wrong scale from the losses.
local LEAST_FALL = 10 -- times the tolerance, which would otherwise pass a run that learns nothing

local FALL = "PyTorch's loss goes from %.3f to %.3f, "
local LOSSES = "and ours is at most %.4f away (step %d; %g is allowed); "
local NORMS = "the first gradients' norms differ by at most %.2f%% (%s; %g%% is allowed)"

---@alias gpu.Run { losses: (number|string)[], grad_norms: table<string, number|string> }

---@param expected number
---@param found number|string|nil
---@return number gap infinite if `found` is missing or not finite
local function gap(expected, found)
  local difference = type(found) == "number" and math.abs(found - expected) or math.huge
  return difference < math.huge and difference or math.huge
end

---@param peer gpu.Run
---@param own gpu.Run
---@param tolerance number of each loss
---@return boolean agrees
---@return string description
return function(peer, own, tolerance)
  local loss_gap, step, norm_gap, worst_name = -1, 0, -1, ""
  for i, loss in ipairs(peer.losses) do
    if gap(loss, own.losses[i]) > loss_gap then
      loss_gap, step = gap(loss, own.losses[i]), i
    end
  end
  for name, norm in pairs(peer.grad_norms) do
    if gap(norm, own.grad_norms[name]) / norm > norm_gap then
      norm_gap, worst_name = gap(norm, own.grad_norms[name]) / norm, name
    end
  end
  local first, last = peer.losses[1], peer.losses[#peer.losses]
  local description = FALL:format(first, last)
    .. LOSSES:format(loss_gap, step, tolerance)
    .. NORMS:format(norm_gap * 100, worst_name, NORM_TOLERANCE * 100)
  local agrees = loss_gap <= tolerance and norm_gap <= NORM_TOLERANCE
  return agrees and first - last >= LEAST_FALL * tolerance, description
end
