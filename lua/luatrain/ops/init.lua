---Gives tensors their methods and operators.
local autograd = require("luatrain.autograd")
local core = require("luatrain._core")
local index = require("luatrain.ops.index")

---@class Tensor
local Tensor = require("luatrain.tensor.class")
require("luatrain.ops.elementwise")
require("luatrain.ops.in_place")
require("luatrain.ops.reduce")
require("luatrain.ops.shape")

Tensor.matmul = require("luatrain.ops.matmul")
Tensor.backward = autograd.backward
Tensor.requires_grad = autograd.requires_grad
Tensor.requires_grad_ = autograd.track

---The same memory, cut off from the ops that made it.
---@return Tensor
function Tensor:detach()
  return core.alias(self)
end

---The value of a tensor with one element.
---@return number
function Tensor:item()
  if core.numel(self) ~= 1 then
    error(("item: the tensor has %d elements, not one"):format(core.numel(self)), 0)
  end
  return core.to_list(self)[1]
end

---The values, as nested lists.
---@return any
function Tensor:totable()
  local values, shape, taken = core.to_list(self), core.shape(self), 0
  if #shape == 1 then return values end
  ---@param depth integer
  ---@return any
  local function nest(depth)
    if depth > #shape then
      taken = taken + 1
      return values[taken]
    end
    local list = {}
    for i = 1, shape[depth] do
      list[i] = nest(depth + 1)
    end
    return list
  end
  return nest(1)
end

local meta = core.metatable
meta.__add, meta.__sub, meta.__mul, meta.__div = Tensor.add, Tensor.sub, Tensor.mul, Tensor.div
meta.__mod, meta.__pow, meta.__newindex = Tensor.mod, Tensor.pow, index.set

---@param tensor Tensor
---@return Tensor
function meta.__unm(tensor)
  return tensor:neg()
end

---@param tensor Tensor
---@return integer
function meta.__len(tensor)
  return core.size(tensor, 1)
end

---@param tensor Tensor
---@return string
function meta.__tostring(tensor)
  return require("luatrain.ops.print")(tensor)
end

---@param tensor Tensor
---@param key any
---@return any
function meta.__index(tensor, key)
  if type(key) ~= "string" then return index.get(tensor, key) end
  if key == "grad" then return autograd.grad(tensor) end
  return Tensor[key]
end

return Tensor
