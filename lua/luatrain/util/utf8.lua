---The little of UTF-8 that Lua has to know.
local native = require("luatrain._io")

local utf8 = {}

---A pattern for one character.
utf8.CHARACTER = "[^\128-\191][\128-\191]*"

---@param code integer
---@return string
function utf8.char(code)
  if code < 0x80 then return string.char(code) end
  local tail, room = "", 0x40
  repeat
    tail, code, room = string.char(0x80 + code % 0x40) .. tail, math.floor(code / 0x40), room / 2
  until code < room
  return string.char(0x100 - 2 * room + code) .. tail
end

---@param text string
---@return integer bytes at its end that start a character, but do not finish it
function utf8.unfinished(text)
  local tail = text:sub(-3)
  local open = tail:find("[\194-\244]$")
    or tail:find("[\224-\244][\128-\191]$")
    or tail:find("[\240-\244][\128-\191][\128-\191]$")
  return open and #tail - open + 1 or 0
end

---@param text string
---@return string valid with U+FFFD for each broken character
function utf8.mend(text)
  local parts, bad = {}, native.first_bad_byte(text)
  while bad do
    local cut = text:match("^[\224-\239][\128-\191]?()", bad)
      or text:match("^[\240-\244][\128-\191]?[\128-\191]?()", bad)
    parts[#parts + 1], text = text:sub(1, bad - 1) .. "\239\191\189", text:sub(cut or bad + 1)
    bad = native.first_bad_byte(text)
  end
  return table.concat(parts) .. text
end

---@param text string
---@return string quotation of its start, for a message
function utf8.quoted(text)
  local start = text:sub(1, 60):gsub("%c", { ["\t"] = "<TAB>", ["\n"] = " " }):gsub("%c", "?")
  start = start:sub(1, #start - utf8.unfinished(start))
  return '"' .. start .. (#text > 60 and '..."' or '"')
end

return utf8
