---Completes the name before the cursor. It only looks things up, and calls nothing.
local core = require("luatrain._core")
local sorted_names = require("luatrain.util.sorted_names")

---@param value any
---@param names table<string, true> gets the value's fields, those that it inherits too
local function add_fields(value, names)
  if core.is_tensor(value) then value = require("luatrain.ops") end
  if type(value) == "string" then value = string end
  for _ = 1, 10 do
    if type(value) ~= "table" then return end
    local meta = getmetatable(value)
    meta = type(meta) == "table" and meta or {}
    for _, holder in ipairs({ value, rawget(meta, "names") }) do
      for name in pairs(holder) do
        names[name] = true
      end
    end
    value = rawget(meta, "__index") or rawget(meta, "fallback")
    if type(value) == "function" then value = rawget(meta, "fallback") end
  end
end

---@param environment table
---@param path string such as `model.h[1].`
---@return any
local function look_up(environment, path)
  local value = environment ---@type any
  for key in path:gmatch("[%w_]+") do
    if type(value) ~= "table" then return nil end
    value = value[tonumber(key) or key]
  end
  return value
end

---@param environment table
---@param line string up to the cursor
---@return string insert
---@return string? choices to show, when nothing more is common to them
local function complete(environment, line)
  if not line:find("%S") then return "  " end
  local path, start = line:match("[%w_.:%[%]]*$"):match("^(.-)([%w_]*)$")
  local names, matches = {}, {}
  local after_call = path == ":" -- its result is unknown, but most likely a tensor
  add_fields(after_call and require("luatrain.ops") or look_up(environment, path), names)
  for _, name in ipairs(sorted_names(names)) do
    local hidden = name:find("^_") and start == ""
    if name:sub(1, #start) == start and not hidden then matches[#matches + 1] = name end
  end
  local common = matches[1] or start
  while matches[#matches] and matches[#matches]:sub(1, #common) ~= common do
    common = common:sub(1, -2)
  end
  return common:sub(#start + 1),
    common == start and matches[2] and table.concat(matches, "  ") or nil
end

return { add_fields = add_fields, name = complete }
