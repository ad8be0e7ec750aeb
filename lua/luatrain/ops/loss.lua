---Cross-entropy: of given logits, or of a projection whose logits are never all held.
local autograd = require("luatrain.autograd")
local core = require("luatrain._core")
local create = require("luatrain.tensor.create")
local operand = require("luatrain.ops.operand")
local precision = require("luatrain.tensor.precision")

local loss = {}

local ROUND = 64

---A GPU needs taller blocks to hide each one's pass over the head's gradient.
---@param device string
---@return integer bytes of logits that are held at once
function loss.block_bytes(device)
  return (device == "cpu" and 128 or 1024) * 2 ^ 20
end

---@class luatrain.LossOptions
---@field smoothing? number label smoothing, as in PyTorch
---@field scale? number multiplies the sum over rows; by default the result is their mean

---@param targets Tensor
---@param options? luatrain.LossOptions
---@return Tensor targets an i32 vector
---@return number smoothing
---@return number|Tensor scale
local function read_options(targets, options)
  if core.dtype(targets):find("f") then error("cross_entropy: targets must be integers", 0) end
  targets = core.reshape(targets, { core.numel(targets) }):to("i32")
  local scale = options and options.scale or targets:ge(0):sum():maximum(1) ^ -1
  return targets, options and options.smoothing or 0, scale
end

local of_logits = autograd.op("cross_entropy", {
  forward = function(ctx, logits, targets, smoothing, scale)
    ctx:save(logits, targets, smoothing, scale)
    return core.cross_entropy(logits, targets, smoothing):sum() * scale
  end,
  backward = function(ctx, dy)
    local logits, targets, smoothing, scale = ctx:saved()
    local gradient = logits:clone()
    core.cross_entropy(gradient, targets, smoothing, dy * scale)
    return gradient
  end,
})

---@param logits Tensor [..., vocabulary]
---@param targets Tensor token ids, from 0; a negative one is not scored
---@param options? luatrain.LossOptions
---@return Tensor
function loss.cross_entropy(logits, targets, options)
  return of_logits(logits, read_options(targets, options))
end

---Calls `visit` with each block of logits, which is its to change.
---@param hidden Tensor
---@param weight Tensor
---@param bias Tensor?
---@param visit fun(logits: Tensor, first: integer, count: integer)
local function each_block(hidden, weight, bias, visit)
  local dtype, rows, vocabulary = core.dtype(hidden), core.size(hidden, 1), core.size(weight, 1)
  local stride = math.ceil(vocabulary / ROUND) * ROUND -- rows that start on cache lines
  local blocks =
    math.ceil(rows * stride * (dtype == "f32" and 4 or 2) / loss.block_bytes(core.device(hidden)))
  local height = math.min(rows, math.ceil(rows / math.max(blocks, 1) / ROUND) * ROUND)
  local room = core.empty({ height, stride }, dtype, core.device(hidden))
  local factor = operand.flip(operand.as(weight, dtype))
  for first = 1, rows, math.max(height, 1) do
    local count = math.min(height, rows - first + 1)
    local logits = core.narrow(core.narrow(room, 1, 1, count), 2, 1, vocabulary)
    core.matmul(core.narrow(hidden, 1, first, count), factor, { out = logits, bias = bias })
    visit(logits, first, count)
  end
end

---@param value Tensor lazy; receives the loss
---@param total Tensor
---@param scale number|Tensor
local function fill_loss(value, total, scale)
  core.refill(value)
  core.map("mul", value, total, scale)
end

---@param value Tensor lazy
---@param hidden Tensor
---@param weight Tensor
---@param bias Tensor?
---@param targets Tensor
---@param smoothing number
---@param scale number|Tensor
local function score(value, hidden, weight, bias, targets, smoothing, scale)
  local mark, total = core.scope_open(), create.zeros({}, "f32", core.device(hidden))
  each_block(hidden, weight, bias, function(logits, first, count)
    local wanted = core.narrow(targets, 1, first, count)
    core.reduce("sum", core.cross_entropy(logits, wanted, smoothing), 1, total)
  end)
  fill_loss(value, total, scale)
  core.scope_close(mark)
end

-- The blocks run in the backward pass, so that the projection is done once. Until then the loss is
-- lazy, and reading it runs them forwards alone.
local of_projection = autograd.op("linear_cross_entropy", {
  forward = function(ctx, hidden, weight, bias, targets, smoothing, scale)
    local value = core.lazy({}, "f32", core.device(hidden))
    hidden = operand.as(hidden, precision.get())
    ctx:save(hidden, weight, bias, targets, smoothing, scale)
    if ctx._inputs then
      ctx.value = core.keep(core.alias(value, true))
    else
      score(value, hidden, weight, bias, targets, smoothing, scale)
    end
    return value
  end,
  backward = function(ctx, dy)
    local hidden, weight, bias, targets, smoothing, scale = ctx:saved()
    local dtype, device = core.dtype(hidden), core.device(hidden)
    local total, factor = create.zeros({}, "f32", device), dy * scale
    local dhidden = ctx:needs(1) and core.empty(core.shape(hidden), dtype, device) or nil
    each_block(hidden, weight, bias, function(logits, first, count)
      local wanted = core.narrow(targets, 1, first, count)
      core.reduce("sum", core.cross_entropy(logits, wanted, smoothing, factor), 1, total)
      if dhidden then
        local out = core.narrow(dhidden, 1, first, count)
        core.matmul(logits, operand.as(weight, dtype), { out = out })
      end
      if ctx:needs(2) then
        local out, accumulate = ctx:gradient(2)
        local rows = core.narrow(hidden, 1, first, count)
        core.matmul(operand.flip(logits), rows, { out = out, accumulate = accumulate })
      end
      if ctx:needs(3) then core.reduce("sum", logits, 1, ctx:gradient_sum(3)) end
    end)
    if core.is_lazy(ctx.value) then fill_loss(ctx.value, total, scale) end
    core.release(ctx.value)
    return dhidden
  end,
})

---The cross-entropy of the logits `hidden weight^T + bias`, a block of rows at a time.
---@param hidden Tensor [..., width]
---@param weight Tensor [vocabulary, width]
---@param bias Tensor?
---@param targets Tensor token ids, from 0; a negative one is not scored
---@param options? luatrain.LossOptions
---@return Tensor
function loss.linear_cross_entropy(hidden, weight, bias, targets, options)
  if core.dim(hidden) ~= 2 then hidden = hidden:reshape(-1, hidden:size(-1)) end
  local rows, width = core.size(hidden, 1), core.size(hidden, 2)
  if core.dim(weight) ~= 2 or core.size(weight, 2) ~= width or core.numel(targets) ~= rows then
    local format, text =
      "cross_entropy: %s states, a %s head and %s targets do not fit", operand.describe
    error(format:format(text(hidden), text(weight), text(targets)), 0)
  end
  local value = of_projection(hidden, weight, bias, read_options(targets, options))
  local info = core.info(value)
  if info then
    function info.fill(lazy)
      autograd.no_grad(score, lazy, info.node:saved())
    end
  end
  return value
end

return loss
