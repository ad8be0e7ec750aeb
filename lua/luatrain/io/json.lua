---JSON. yajl reads it. The writer is ours, as checksums and the cache's keys depend on its spelling.
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local native = require("luatrain._io")

local json = {}

---Stands for null, which a Lua table cannot hold as nil.
---@type lightuserdata
json.null = native.decode_json("null")

local MAX_DEPTH = 200

local Object, Number = { [0] = true }, {} -- src/bind/json.c describes both

---Marks a table to be written as {} when it is empty. Any other empty table is written as [].
---@generic T: table
---@param fields T
---@return T
function json.object(fields)
  return setmetatable(fields, Object)
end

---Raises a Failure if the text is not JSON. Python's NaN and Infinity are read as numbers.
---@param text string
---@param source? string the file's name, for the message
---@param exact? boolean keeps the order of keys and the spelling of numbers, for `keys` and `as_text`
---@return any
function json.decode(text, source, exact)
  if text:sub(1, 3) == "\239\187\191" then text = text:sub(4) end
  local value, problem, taken = native.decode_json(text, exact and Number)
  if not problem then return value end
  local before, what = text:sub(1, taken), problem:gsub("^%a+ error: ", ""):gsub("%.?\n$", "")
  local lines, column = select(2, before:gsub("\n", "")), #before - (before:match("^.*()\n") or 0)
  local message = ("not valid JSON at column %d: %s"):format(column, what)
  if source then errors.user("%s:%d: %s", source, lines + 1, message) end
  errors.user(lines > 0 and "%s (line %d)" or "%s", message, lines + 1)
end

---@param value any from an exact `decode`
---@return string[]? keys in the file's order; nil unless it is an object
function json.keys(value)
  local class = type(value) == "table" and getmetatable(value)
  return class and rawget(class, 0) and class or nil
end

---@param value any from an exact `decode`
---@return string? text of a string or a number
function json.as_text(value)
  if type(value) == "number" then return ("%.0f"):format(value) end
  return type(value) == "string" and value or getmetatable(value) == Number and value[0] or nil
end

---@param path string
---@return any
function json.read(path)
  return json.decode(fs.read(path), path)
end

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
for byte = 0, 31 do
  ESCAPES[string.char(byte)] = ESCAPES[string.char(byte)] or ("\\u%04x"):format(byte)
end

---@param text string
---@return string
local function quote(text)
  return '"' .. text:gsub('[%z\1-\31"\\]', ESCAPES) .. '"'
end

---@class luatrain.JsonOptions
---@field indent? boolean one item a line; otherwise all are on one
---@field is_float? fun(key: string): any whether a whole number gets ".0", for readers that care

local SMALLEST_NORMAL = 2 ^ -1022

---@param number number
---@return string text the fewest digits that read back as the same double
local function encode_number(number)
  if number ~= number or math.abs(number) == math.huge then return "null" end
  if number == 0 and 1 / number < 0 then return "-0.0" end
  if number % 1 == 0 and math.abs(number) <= 2 ^ 53 then return ("%.0f"):format(number) end
  for digits = math.abs(number) < SMALLEST_NORMAL and 1 or 15, 16 do
    local text = ("%." .. digits .. "g"):format(number)
    if tonumber(text) == number then return text end
  end
  return ("%.17g"):format(number)
end

---@param value table
---@return string[]? keys sorted; nil for an array
local function object_keys(value)
  local keys, count = {}, 0
  for key in pairs(value) do
    count = count + 1
    keys[#keys + 1] = type(key) == "string" and key or nil
  end
  if #keys == 0 and count == #value and not json.keys(value) then return nil end
  if #keys < count then error("json: a table must be a list, or have only strings as keys", 0) end
  table.sort(keys)
  return keys
end

---@param value any
---@param options luatrain.JsonOptions
---@param depth integer
---@return string
local function encode(value, options, depth)
  local indent = options.indent
  if value == nil or value == json.null then return "null" end
  if type(value) == "string" then return quote(value) end
  if type(value) == "number" then return encode_number(value) end
  if type(value) == "boolean" then return tostring(value) end
  if getmetatable(value) == Number then return value[0] end
  if type(value) ~= "table" then error("json: cannot write a " .. type(value), 0) end
  if depth == MAX_DEPTH then error("json: the table is too deep, or holds itself", 0) end

  local keys, items = object_keys(value), {}
  for i = 1, #(keys or value) do
    local label = keys and quote(keys[i]) .. (indent and ": " or ":") or ""
    local text = encode(value[keys and keys[i] or i], options, depth + 1)
    local is_float = keys
      and options.is_float
      and text:find("^%-?%d+$")
      and options.is_float(keys[i])
    items[i] = label .. text .. (is_float and ".0" or "")
  end
  local outer = indent and #items > 0 and "\n" .. ("  "):rep(depth) or ""
  local inner = outer == "" and "" or outer .. "  "
  local body = inner .. table.concat(items, "," .. inner) .. outer
  return keys and "{" .. body .. "}" or "[" .. body .. "]"
end

---Keys are sorted, and a number that is not finite becomes null.
---@param value any
---@param options? luatrain.JsonOptions
---@return string
function json.encode(value, options)
  return encode(value, options or {}, 0)
end

return json
