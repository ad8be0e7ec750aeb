---The one reader of text files. It unpacks them, and gives UTF-8 with plain line ends and no
---byte-order mark: in bounded parts, by lines, or whole.
local errors = require("luatrain.util.errors")
local log = require("luatrain.util.log")
local native = require("luatrain._io")
local utf8 = require("luatrain.util.utf8")

local reader = {}

local PART_BYTES, LONGEST_LINE = 2 ^ 20, 2 ^ 28

---Text that uchardet has not seen may have the punctuation that these add.
local SUPERSETS = { ["ISO-8859-1"] = "WINDOWS-1252", ["ISO-8859-9"] = "WINDOWS-1254" }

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

---uchardet takes damaged UTF-8 for another encoding, and iconv would take any bytes for that.
---@param bytes string
---@return boolean
local function is_mostly_utf8(bytes)
  local bad =
    bytes:gsub("[\224-\244][\128-\191][\128-\191]+", ""):gsub("[\194-\223][\128-\191]", "")
  return #bytes - #bad > select(2, bad:gsub("[\128-\255]", ""))
end

---@param bytes string the first that are not ASCII
---@return string? name
local function name_encoding(bytes)
  local name = native.guess_encoding(bytes)
  if name:find("^UTF%-[13]") then return name end
  local at = bytes:sub(1, 256):find("[%g%s]%z[%g%s]%z") -- uchardet needs a byte-order mark
  if at then return at % 2 == 1 and "UTF-16LE" or "UTF-16BE" end
  if name == "" or name == "UTF-8" or name == "ASCII" or is_mostly_utf8(bytes) then return nil end
  return SUPERSETS[name] or name
end

---Without a name for the encoding, the first part that is not ASCII decides.
---@param path string
---@param name string?
---@return fun(): string? parts of UTF-8 that end with whole characters
local function decoded_parts(path, name)
  local function open(encoding)
    local format =
      "%s: this system's iconv lacks the encoding %s. Give --encoding a name from iconv -l."
    return encoding and (native.open_decoder(encoding) or errors.user(format, path, encoding))
  end
  local next_raw, decoder = raw_parts(path, PART_BYTES), open(name)
  local ahead, rest, line, first, given = next_raw(), "", 1, true, name
  return function()
    if not ahead then return nil end
    local bytes, used = rest .. ahead, 0
    ahead = next_raw()
    if not decoder then used = (native.first_bad_byte(bytes) or #bytes + 1) - 1 end
    local text, cut = bytes:sub(1, used), ahead and utf8.unfinished(bytes) or 0
    local guess = not name
      and (#bytes - used > cut or first and bytes:find("\0", 1, true))
      and name_encoding(bytes)
    name = name or guess or text:match("^[%z\1-\127]*()") <= #text and "UTF-8" or nil
    decoder = decoder or open(guess)
    if decoder then
      text, used = decoder:decode(bytes, not ahead)
    end
    local doubted = decoder and not given and not tostring(name):find("^UTF")
    if doubted and not guess and is_mostly_utf8(bytes) then
      errors.user(
        "%s starts in %s, but has UTF-8 after line %d. Convert its parts with iconv.",
        path,
        name,
        line
      )
    end
    local stop = text:find("\n", 1, true)
    while stop do
      line, stop = line + 1, text:find("\n", stop + 1, true)
    end
    if #bytes - used > (ahead and 3 or 0) then
      local format = "%s:%d: this is not %s text. The file is damaged or mixed, or has another "
        .. "encoding: name that with --encoding, or convert it with iconv."
      errors.user(format, path, line, name or "UTF-8")
    elseif guess and doubted then
      local from = math.max(1, (text:find("[\128-\255]") or 1) - 12)
      local sample = reader.quoted(text:match("[^\r\n]-[\128-\255][^\r\n]*", from) or "")
      log.once("%s is read as %s: %s. If that is wrong, give --encoding.", path, guess, sample)
    end
    text = first and text:sub(1, 3) == "\239\187\191" and text:sub(4) or text
    rest, first = bytes:sub(used + 1), false
    return text
  end
end

---If the first line ends with CRLF, or all end with CR, those become LF.
---@param path string
---@param encoding? string iconv's name
---@return fun(): string? parts that end with whole characters
function reader.parts(path, encoding)
  local next_part, ending, held = decoded_parts(path, encoding), nil, ""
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
    if not ending or ending == "\n" then return text end
    text = text:gsub("\r\n", "\n")
    return text:find(ending, 1, true) and text:gsub(ending, "\n") or text
  end
end

---@param path string
---@param encoding? string
---@return fun(): string?, integer lines without their endings, and their numbers
function reader.lines(path, encoding)
  local next_part, at, number = reader.parts(path, encoding), 1, 0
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
---@param encoding? string
---@return string start of the text, which passes `most` if the text does
function reader.start(path, most, encoding)
  local parts, bytes = {}, 0
  for part in reader.parts(path, encoding) do
    parts[#parts + 1], bytes = part, bytes + #part
    if bytes > most then break end
  end
  return table.concat(parts)
end

---@param path string
---@param encoding? string
---@return boolean binary whether it starts as a PDF does, or has a zero among its first characters
function reader.is_binary(path, encoding)
  local start = raw_parts(path, 8192)() or ""
  if not start:find("\0", 1, true) then return start:find("^%%PDF%-%d") ~= nil end
  local name = (encoding or name_encoding(start) or ""):upper()
  local decoder = name:find("^U[TC][FS]%-?[1-4]") and native.open_decoder(name)
  return not decoder or decoder:decode(start):find("\0", 1, true) ~= nil
end

---@param path string
---@return string? extension in lower case, without that of the compression
function reader.extension(path)
  local packed = { gz = "", zst = "", zstd = "", xz = "", bz2 = "" }
  return (path:lower():gsub("%.(%w+)$", packed):match("%.(%w+)$"))
end

---@param text string
---@return string quotation of its start, for a message
function reader.quoted(text)
  local start = text:sub(1, 60):gsub("%c", { ["\t"] = "<TAB>", ["\n"] = " " }):gsub("%c", "?")
  return ('"%s%s"'):format(
    start:sub(1, #start - utf8.unfinished(start)),
    #text > 60 and "..." or ""
  )
end

return reader
