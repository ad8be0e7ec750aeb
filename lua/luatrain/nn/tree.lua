---Walks the modules and parameters inside a module, in an order that is the same on every rank.
local parameter = require("luatrain.nn.parameter")

local tree = {}

---@param value any
---@return boolean
function tree.is_module(value)
  return type(value) == "table" and value._class_name ~= nil and not rawget(value, "__index")
end

---@param container table
---@return (string|integer)[] keys list items first, then names in order
function tree.keys_of(container)
  local keys, names = {}, {}
  for i = 1, #container do
    keys[i] = i
  end
  for key in pairs(container) do
    if type(key) == "string" and key:sub(1, 1) ~= "_" then names[#names + 1] = key end
  end
  table.sort(names)
  for _, name in ipairs(names) do
    keys[#keys + 1] = name
  end
  return keys
end

---@alias luatrain.Visitor fun(value: any, path: string, listed: boolean): boolean?

---@param container table
---@param prefix string
---@param visit luatrain.Visitor
---@param seen table
function tree.walk(container, prefix, visit, seen)
  for _, key in ipairs(tree.keys_of(container)) do
    local value = container[key]
    local is_plain = type(value) == "table" and not getmetatable(value)
    if (is_plain or tree.is_module(value) or parameter.is(value)) and not seen[value] then
      seen[value] = true
      -- Items are named from 0, as in the files of published models.
      local path = prefix .. (type(key) == "number" and key - 1 or key)
      local skips = not is_plain and visit(value, path, type(key) == "number")
      if type(value) == "table" and not skips then tree.walk(value, path .. ".", visit, seen) end
    end
  end
  if tree.is_module(container) and getmetatable(container)._wraps then
    tree.walk(container._base, prefix, visit, seen)
  end
end

return tree
