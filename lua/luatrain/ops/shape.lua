---Views, and joining and splitting tensors.
local autograd = require("luatrain.autograd")
local core = require("luatrain._core")

---@class Tensor
local Tensor = require("luatrain.tensor.class")

local shape = {}

---Counts a dimension from 1.
---@param name string the op's
---@param dim any
---@param rank integer
---@return integer
function shape.dimension(name, dim, rank)
  if type(dim) ~= "number" or dim % 1 ~= 0 or dim == 0 or math.abs(dim) > rank then
    local format = "%s: the dimension must be from 1 to %d, or back from -1, not %s"
    error(format:format(name, rank, tostring(dim)), 0)
  end
  return dim < 0 and dim + rank + 1 or dim
end

---@return integer[]
local function sizes(...)
  return type((...)) == "table" and ... or { ... }
end

local reshape = autograd.op("reshape", {
  forward = function(ctx, x, wanted)
    ctx.shape = core.shape(x)
    return core.reshape(x, wanted)
  end,
  backward = function(ctx, dy)
    return core.reshape(dy, ctx.shape)
  end,
})

---A view where the strides allow it, and otherwise a copy. One size may be -1.
---@param ... integer|integer[]
---@return Tensor
function Tensor:reshape(...)
  return reshape(self, sizes(...))
end

local expand = autograd.op("expand", {
  forward = function(_, x, wanted)
    return core.expand(x, wanted)
  end,
  backward = function(_, dy)
    return dy
  end,
})

---A view that repeats the dimensions of size 1.
---@param ... integer|integer[]
---@return Tensor
function Tensor:expand(...)
  return expand(self, sizes(...))
end

---A view with two dimensions swapped: by default, the last two.
---@type fun(x: Tensor, a?: integer, b?: integer): Tensor
Tensor.transpose = autograd.op("transpose", {
  forward = function(ctx, x, a, b)
    ctx.a, ctx.b = a or -2, b or -1
    return core.transpose(x, ctx.a, ctx.b)
  end,
  backward = function(ctx, dy)
    return core.transpose(dy, ctx.a, ctx.b)
  end,
})

---A view of `length` indices of a dimension, from `first` on.
---@type fun(x: Tensor, dim: integer, first: integer, length: integer): Tensor
Tensor.narrow = autograd.op("narrow", {
  forward = function(ctx, x, dim, first, length)
    ctx.dim, ctx.first = dim, first
    return core.narrow(x, dim, first, length)
  end,
  backward = function(ctx, dy)
    local whole = ctx:gradient_sum(1) --[[@as Tensor]]
    core.narrow(whole, ctx.dim, ctx.first, core.size(dy, ctx.dim)):add_(dy)
  end,
})

---A view whose dimension i is the old dimension `order[i]`.
---@param ... integer|integer[]
---@return Tensor
function Tensor:permute(...)
  local order, result, held = sizes(...), self, {}
  if #order ~= self:dim() then error(("permute: name all %d dimensions"):format(self:dim()), 0) end
  for d = 1, #order do
    held[d] = d
  end
  for d, wanted in ipairs(order) do
    local at = d
    while held[at] ~= shape.dimension("permute", wanted, #order) do
      at = at + 1
      if at > #order then error("permute: name each dimension once", 0) end
    end
    if at ~= d then result = result:transpose(d, at) end
    held[d], held[at] = held[at], held[d]
  end
  return result
end

---Adds a dimension of size 1.
---@param dim integer
---@return Tensor
function Tensor:unsqueeze(dim)
  local wanted = self:shape()
  table.insert(wanted, shape.dimension("unsqueeze", dim, #wanted + 1), 1)
  return reshape(self, wanted)
end

---Removes a dimension of size 1.
---@param dim integer
---@return Tensor
function Tensor:squeeze(dim)
  local wanted = self:shape()
  local size = table.remove(wanted, shape.dimension("squeeze", dim, #wanted))
  if size ~= 1 then error(("squeeze: dimension %d has size %d, not 1"):format(dim, size), 0) end
  return reshape(self, wanted)
end

---@param x Tensor
---@param lengths integer[]
---@param dim integer
---@return Tensor ...
local function cut(x, lengths, dim)
  local parts, first = {}, 1
  for i, length in ipairs(lengths) do
    parts[i], first = core.narrow(x, dim, first, length), first + length
  end
  if first - 1 ~= core.size(x, dim) then
    error(("split: the lengths add up to %d, not %d"):format(first - 1, core.size(x, dim)), 0)
  end
  return unpack(parts)
end

---@param parts Tensor[]
---@param dim integer
---@return Tensor joined
---@return integer[] lengths
local function join(parts, dim)
  local wanted, dtype, lengths, total = core.shape(parts[1]), core.dtype(parts[1]), {}, 0
  for i, part in ipairs(parts) do
    wanted[dim] = core.shape(part)[dim] or 0
    if table.concat(wanted, " ") ~= table.concat(core.shape(part), " ") then
      local first, other = table.concat(parts[1]:shape(), ", "), table.concat(part:shape(), ", ")
      error(("cat: cannot join [%s] and [%s] along dimension %d"):format(first, other, dim), 0)
    end
    lengths[i], total = wanted[dim], total + wanted[dim]
    if core.dtype(part) ~= dtype then
      dtype = (dtype .. core.dtype(part)):find("f") and "f32" or "i64"
    end
  end
  wanted[dim] = total
  local joined = core.empty(wanted, dtype, core.device(parts[1]))
  for i, place in ipairs({ cut(joined, lengths, dim) }) do
    core.map("copy", place, parts[i])
  end
  return joined, lengths
end

---Views of the given lengths along a dimension.
---@type fun(x: Tensor, lengths: integer[], dim: integer): ...
Tensor.split = autograd.op("split", {
  forward = function(ctx, x, lengths, dim)
    ctx.dim = shape.dimension("split", dim, core.dim(x))
    return cut(x, lengths, ctx.dim)
  end,
  backward = function(ctx, ...)
    return (join({ ... }, ctx.dim))
  end,
})

local cat = autograd.op("cat", {
  forward = function(ctx, dim, ...)
    local joined, lengths = join({ ... }, dim)
    ctx.dim, ctx.lengths = dim, lengths
    return joined
  end,
  backward = function(ctx, dy)
    return nil, cut(dy, ctx.lengths, ctx.dim)
  end,
})

---Joins tensors along a dimension that they have: by default, the first.
---@param parts Tensor[]
---@param dim? integer
---@return Tensor
function shape.cat(parts, dim)
  if type(parts) ~= "table" or not core.is_tensor(parts[1]) then
    error("cat: expected a list of tensors", 0)
  end
  return cat(shape.dimension("cat", dim or 1, core.dim(parts[1])), unpack(parts))
end

---Joins tensors along a new dimension: by default, the first.
---@param parts Tensor[]
---@param dim? integer
---@return Tensor
function shape.stack(parts, dim)
  local widened = {}
  for i, part in ipairs(type(parts) == "table" and parts or {}) do
    widened[i] = part:unsqueeze(dim or 1)
  end
  return shape.cat(widened, dim)
end

return shape
