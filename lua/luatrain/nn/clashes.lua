---Names a field of a module that hides one of its methods.
local log = require("luatrain.util.log")
local tree = require("luatrain.nn.tree")

local clashes = {}

---@param module luatrain.Module
---@param name any
---@return boolean whether the library or the class would call this as a method
local function is_method(module, name)
  return type(getmetatable(module)[name]) == "function"
    or (name == "head" or name == "encode") and getmetatable(module).logits ~= nil
end

---@param module luatrain.Module
---@param owner table its first argument
function clashes.refuse_call(module, owner)
  for name, value in pairs(tree.is_module(owner) and owner or {}) do
    if rawequal(value, module) and is_method(owner, name) then
      local format =
        "%s's field `%s` is a %s, which hides the method of that name. Rename the field."
      error(format:format(owner._class_name, name, module._class_name), 0)
    end
  end
end

---Warns of a field that hides a method which the library calls on a model.
---@param module luatrain.Module
function clashes.warn(module)
  for _, name in ipairs(tree.keys_of(module)) do
    local value = module[name]
    local is_head = name == "head" and tree.is_module(value) and module:_head()
    if is_method(module, name) and type(value) ~= "function" and not is_head then
      local format = "warning: %s's field `%s` hides the method of that name. Rename the field."
      log.once(format, module._class_name, name)
    end
  end
end

return clashes
