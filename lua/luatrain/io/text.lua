---The one reader of text files. It unpacks gzip, and gives UTF-8 with plain line ends and no
---byte-order mark: in bounded parts, by lines, or whole.
local encoding = require("luatrain.io.encoding")
local errors = require("luatrain.util.errors")
local log = require("luatrain.util.log")
local native = require("luatrain._io")
local utf8 = require("luatrain.util.utf8")

local reader = {}

local PART_BYTES, LONGEST_LINE, WESTERN = 2 ^ 20, 2 ^ 28, "WINDOWS-1252"

---@param path string
---@param bytes integer
---@return fun(): string? parts
local function raw_parts(path, bytes)
  local stream, problem = native.open_stream(path)
  if not stream then errors.user("cannot read %s: %s", path, problem) end
  return function()
    if not stream then return nil end
    local part, reason = stream:read(bytes)
    if not part or #part < bytes then
      stream:close()
      stream = nil
    end
    return part ~= "" and (part or errors.user("cannot read %s: %s", path, reason)) or nil
  end
end

---@param path string
---@param parts integer that were read before `text`
---@param text string up to the bad byte
---@param name string
local function refuse_encoding(path, parts, text, name)
  local next_part, line = reader.parts(path), 1 + select(2, text:gsub("\n", ""))
  for _ = 1, parts do
    line = line + select(2, (next_part() or ""):gsub("\n", ""))
  end
  local format = "%s:%d: this is not %s text. The file is damaged or mixed, or has an encoding other "
    .. "than UTF-8, UTF-16 and Windows-1252. Convert it with iconv."
  errors.user(format, path, line, name)
end

---@param path string
---@return fun(): string? parts of UTF-8 that end with whole characters
local function decoded_parts(path)
  local next_raw = raw_parts(path, PART_BYTES)
  local ahead, rest, given = next_raw(), "", 0
  local name, mark = encoding.declared(ahead or "")
  ahead = ahead and ahead:sub(mark + 1)
  return function()
    if not ahead then return nil end
    local bytes = rest .. ahead
    local text, used
    ahead = next_raw()
    if name and name ~= "UTF-8" and name ~= WESTERN then
      text, used = native.to_utf8(bytes, name)
    else
      used = (native.first_bad_byte(bytes) or #bytes + 1) - 1
      text = bytes:sub(1, used)
      local whole = #bytes - used <= (ahead and utf8.unfinished(bytes) or 0)
      if name == WESTERN and #bytes > 0 or not (name or whole) then
        local sound = encoding.is_western(bytes) or name and whole and not text:find("[\128-\255]")
        if not sound then refuse_encoding(path, given, text, name and "Windows-1252" or "UTF-8") end
        log.once("%s is not UTF-8, so it is read as Windows-1252", path)
        name, text, used = WESTERN, native.to_utf8(bytes, WESTERN)
      elseif not name and text:find("[\128-\255]") then
        name = "UTF-8"
      end
    end
    if #bytes - used > (ahead and 3 or 0) then
      refuse_encoding(path, given, text, name or "UTF-8")
    end
    rest, given = bytes:sub(used + 1), given + 1
    return text
  end
end

---If the first line ends with CRLF, or all end with CR, those become LF.
---@param path string
---@return fun(): string? parts that end with whole characters
function reader.parts(path)
  local next_part, ending, held = decoded_parts(path), nil, ""
  return function()
    local text = next_part()
    if not text then
      text, held = held ~= "" and (ending == "\r" and "\n" or held) or nil, ""
      return text
    end
    text, held = held .. text, text:sub(-1) == "\r" and "\r" or ""
    text = text:sub(1, #text - #held)
    if not ending then
      local first = text:find("\n", 1, true)
      ending = first and (text:sub(first - 1, first) == "\r\n" and "\r\n" or "\n")
        or text:find("\r", 1, true) and "\r"
    end
    return ending and ending ~= "\n" and (text:gsub("\r\n", "\n"):gsub(ending, "\n")) or text
  end
end

---@param path string
---@return fun(): string?, integer lines without their endings, and their numbers
function reader.lines(path)
  local next_part, at, number = reader.parts(path), 1, 0
  local text = "" ---@type string?
  return function()
    local start, bytes = nil, 0
    local stop = text and text:find("\n", at, true)
    while text and not stop do
      start, bytes = start or {}, bytes + #text - at + 1
      if bytes > LONGEST_LINE then
        errors.user("%s:%d: the line passes 256 MB", path, number + 1)
      end
      start[#start + 1], text, at = text:sub(at), next_part(), 1
      stop = text and text:find("\n", 1, true)
    end
    if not stop and bytes == 0 then return nil, number end
    local line = (start and table.concat(start) or "")
      .. (text and text:sub(at, (stop or 0) - 1) or "")
    at, number = (stop or 0) + 1, number + 1
    return line:byte(-1) == 13 and line:sub(1, -2) or line, number
  end
end

---@param path string
---@param most integer bytes
---@return string start of the text, which passes `most` if the text does
function reader.start(path, most)
  local parts, bytes = {}, 0
  for part in reader.parts(path) do
    parts[#parts + 1], bytes = part, bytes + #part
    if bytes > most then break end
  end
  return table.concat(parts)
end

---@param path string
---@return any
function reader.json(path)
  local text = reader.start(path, LONGEST_LINE)
  if #text > LONGEST_LINE then
    errors.user("%s is one JSON value of over 256 MB. Make it JSON Lines: jq -c '.[]'", path)
  end
  return require("luatrain.io.json").decode(text, path)
end

---@param path string
---@return string? kind what the file is, if it is not text
function reader.binary_kind(path)
  return encoding.binary_kind(raw_parts(path, 8192)() or "")
end

return reader
