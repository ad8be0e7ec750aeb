---The one reader of text files: in bounded parts or by lines, as UTF-8 without a byte-order mark.
local File = require("luatrain.file")
local errors = require("luatrain.errors")
local native = require("luatrain._io")
local utf8 = require("luatrain.utf8")

local reader = {}

local PART_BYTES, LONGEST_LINE = 2 ^ 20, 2 ^ 28

---@param file luatrain.File
---@param offset integer of the bad byte
local function refuse_encoding(file, offset)
  local line = 1
  for at = 0, offset - 1, PART_BYTES do
    line = line + select(2, file:read(at, math.min(PART_BYTES, offset - at)):gsub("\n", ""))
  end
  errors.user("%s:%d: this is not UTF-8 text. Convert the file with iconv.", file.path, line)
end

---@param path string
---@return fun(): string? parts that end with whole characters
function reader.parts(path)
  local file = File.open(path)
  local offset = file:read(0, 3) == "\239\187\191" and 3 or 0
  return function()
    if offset >= file.size then return file:close() end
    local text = file:read(offset, PART_BYTES)
    if offset + #text < file.size then text = text:sub(1, #text - utf8.unfinished(text)) end
    local bad = native.first_bad_byte(text)
    if bad then refuse_encoding(file, offset + bad - 1) end
    offset = offset + #text
    return text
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
---@return boolean
function reader.is_binary(path)
  local file = File.open(path)
  local start = file:read(0, 8192)
  file:close()
  return start:find("\0", 1, true) ~= nil
end

return reader
