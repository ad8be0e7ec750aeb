---Methods that change a tensor's own memory. Their names end in an underscore.
local autograd = require("luatrain.autograd")
local core = require("luatrain._core")

---@alias luatrain.InPlace fun(tensor: Tensor, value: Tensor|number): Tensor

---@class Tensor
---@field copy_ luatrain.InPlace takes a number, or a tensor that broadcasts
---@field add_ luatrain.InPlace
---@field sub_ luatrain.InPlace
---@field mul_ luatrain.InPlace
---@field div_ luatrain.InPlace
local Tensor = require("luatrain.tensor.class")

local REFUSAL = "%s_: a change in place has no gradient. Make a new tensor, or use lt.no_grad."

for _, name in ipairs({ "copy", "add", "sub", "mul", "div" }) do
  rawset(Tensor, name .. "_", function(tensor, value)
    local tracked = autograd.requires_grad(tensor) or autograd.requires_grad(value)
    if tracked and autograd.is_recording() then error(REFUSAL:format(name), 0) end
    if name == "copy" then return core.map(name, tensor, value) end
    return core.map(name, tensor, tensor, value)
  end)
end
