---JSON. lua-cjson reads it. The writer is ours, as lua-cjson's keeps only 14 digits of a number.
local cjson = require("cjson").new()
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")

local json = {}

---Stands for null, which a Lua table cannot hold as nil.
---@type lightuserdata
json.null = cjson.null

local MAX_DEPTH = 200
cjson.decode_max_depth(MAX_DEPTH)

local Object = {}

---Marks a table to be written as {} when it is empty. Any other empty table is written as [].
---@generic T: table
---@param fields T
---@return T
function json.object(fields)
  return setmetatable(fields, Object)
end

-- lua-cjson reads {} and [] alike, so each {} is given this key first. No UTF-8 text has it.
local EMPTY_KEY = "\255empty"
local QUOTE, BACKSLASH, BRACE = ('"\\{'):byte(1, 3)

---@param text string valid JSON
---@return string? marked nil if it has no empty object
local function mark_empty_objects(text)
  local pieces, from, quoted, escaped = {}, 1, false, false
  for at = 1, #text do
    local byte = text:byte(at)
    if escaped then
      escaped = false
    elseif byte == BACKSLASH then
      escaped = true
    elseif byte == QUOTE then
      quoted = not quoted
    elseif byte == BRACE and not quoted and text:find("^%s*}", at + 1) then
      pieces[#pieces + 1], from = text:sub(from, at), at + 1
    end
  end
  if from == 1 then return nil end
  pieces[#pieces + 1] = text:sub(from)
  return table.concat(pieces, '"' .. EMPTY_KEY .. '":0')
end

---@param value table
local function restore_empty_objects(value)
  if value[EMPTY_KEY] then json.object(value)[EMPTY_KEY] = nil end
  for _, item in pairs(value) do
    if type(item) == "table" then restore_empty_objects(item) end
  end
end

---@param text string
---@return boolean
local function may_have_empty_object(text)
  local at = text:find("{", 1, true)
  while at and not text:find("^%s*}", at + 1) do
    at = text:find("{", at + 1, true)
  end
  return at ~= nil
end

---@param text string
---@param problem string from lua-cjson
---@param source? string
local function refuse(text, problem, source)
  local what, at = problem:match("^(.-) at character (%d+)")
  what = (what or problem):gsub("T_[%u_]+", function(token)
    return token == "T_END" and "the end" or token:sub(3):lower():gsub("_", " ")
  end)
  local before = text:sub(1, (tonumber(at) or 1) - 1)
  local line = select(2, before:gsub("\n", "")) + 1
  local column = (before:reverse() .. "\n"):find("\n", 1, true)
  local message = ("not valid JSON at column %d: %s"):format(
    column,
    (what:gsub("^%u", string.lower))
  )
  if source then errors.user("%s:%d: %s", source, line, message) end
  errors.user(line > 1 and "%s (line %d)" or "%s", message, line)
end

---Raises a Failure if the text is not JSON. Python's NaN and Infinity are read as numbers.
---@param text string
---@param source? string the file's name, for the message
---@return any
function json.decode(text, source)
  if text:sub(1, 3) == "\239\187\191" then text = text:sub(4) end
  local zero = text:find("\0", 1, true) -- lua-cjson would take it for the end
  if zero then refuse(text, "a zero byte, as in UTF-16 at character " .. zero, source) end
  local marked = may_have_empty_object(text) and mark_empty_objects(text)
  local ok, value = pcall(cjson.decode, marked or text)
  if not ok then refuse(text, select(2, pcall(cjson.decode, text)), source) end
  if marked then restore_empty_objects(value) end
  return value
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
  if #keys == 0 and count == #value and getmetatable(value) ~= Object then return nil end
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
