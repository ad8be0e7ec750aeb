---A value as the REPL prints it.
local core = require("luatrain._core")

local MOST_ITEMS, DEEPEST, WIDTH = 50, 3, 80

---@param value table
---@return any[] keys the list's, then the rest in order
local function ordered_keys(value)
  local keys, others = {}, {}
  for key in pairs(value) do
    local listed = type(key) == "number" and key % 1 == 0 and key >= 1 and key <= #value
    table.insert(listed and keys or others, key)
  end
  table.sort(keys)
  table.sort(others, function(a, b)
    return tostring(a) < tostring(b)
  end)
  for _, key in ipairs(others) do
    keys[#keys + 1] = key
  end
  return keys
end

---@param value any
---@param depth? integer
---@return string
local function show(value, depth)
  depth = depth or 0
  if type(value) == "string" then
    return depth == 0 and value or (("%q"):format(value):gsub("\\\n", "\\n"))
  end
  local prints_itself = core.is_tensor(value)
    or type(value) == "table" and rawget(getmetatable(value) or {}, "__tostring")
  if prints_itself and depth > 0 then return tostring(value):match("[^\n]*") end
  if prints_itself or type(value) ~= "table" then return tostring(value) end
  if depth == DEEPEST then return "{...}" end
  local keys, items = ordered_keys(value), {}
  for i = 1, math.min(#keys, MOST_ITEMS) do
    local key = keys[i]
    local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$")
    local label = key == i and ""
      or is_name and key .. " = "
      or ("[%s] = "):format(show(key, DEEPEST))
    if not (is_name and key:find("^_")) then
      items[#items + 1] = label .. show(value[key], depth + 1)
    end
  end
  if #keys > MOST_ITEMS then items[#items + 1] = ("... %d more"):format(#keys - MOST_ITEMS) end
  local line = table.concat(items, ", ")
  if #line <= WIDTH or type(value[1]) == "number" then
    return items[1] and "{ " .. line .. " }" or "{}"
  end
  return "{\n  " .. table.concat(items, ",\n"):gsub("\n", "\n  ") .. ",\n}"
end

return show
