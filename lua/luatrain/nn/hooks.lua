---Lets a user's functions look at a module's outputs and their gradients.
local autograd = require("luatrain.autograd")
local core = require("luatrain._core")
local protect = require("luatrain.util.protect")

local hooks = {}

local check_hooks = require("luatrain.util.settings").checker("hook", "output gradient")

---@class luatrain.Hooks
---@field output? fun(output: Tensor, name: string)
---@field gradient? fun(gradient: Tensor, name: string) in the backward pass

---The innermost running module. It is followed only while hooks or an observer are on.
---@type luatrain.Module?
hooks.module = nil

---@param module luatrain.Module?
local function set_module(module)
  hooks.module = module
end

---@param fn fun(tensor: Tensor, name: string)
---@param tensor Tensor
---@param module luatrain.Module
local function look(fn, tensor, module)
  local mark = core.scope_open()
  autograd.no_grad(fn, tensor:detach():clone(), module._path) -- later ops may reuse its memory
  core.scope_keep(mark)
end

---@param module luatrain.Module
---@param output any the first
---@return any ...
local function after(module, output, ...)
  local counts = module._hooks and core.is_tensor(output) and not autograd.is_replaying()
  for _, hook in ipairs(counts and { unpack(module._hooks) } or {}) do
    if hook.output then look(hook.output, output, module) end
    local info = core.info(output)
    if hook.gradient and info and info.node then
      info.hooks = info.hooks or {}
      table.insert(info.hooks, function(gradient)
        look(hook.gradient, gradient, module)
      end)
    end
  end
  return output, ...
end

---@param forward function
---@return fun(module: luatrain.Module, ...: any): ...
function hooks.around(forward)
  return function(module, ...)
    local outer = hooks.module
    hooks.module = module
    return after(module, protect.call(set_module, outer, forward, module, ...))
  end
end

---@param module luatrain.Module
---@param given luatrain.Hooks
---@return fun() remove
function hooks.on_module(module, given)
  if type(given) ~= "table" or type(given.output or given.gradient) ~= "function" then
    error("hook: expected { output = function, gradient = function }, with one or both", 0)
  end
  check_hooks(given)
  local own = { output = given.output, gradient = given.gradient }
  module._hooks = module._hooks or {}
  table.insert(module._hooks, own)
  return function()
    for i, hook in ipairs(module._hooks or {}) do
      if hook == own then table.remove(module._hooks, i) end
    end
    module._hooks = module._hooks and module._hooks[1] and module._hooks or nil
  end
end

return hooks
