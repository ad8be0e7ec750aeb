---Tells what a file's bytes are.
local native = require("luatrain._io")

local encoding = {}

local MARKS = {
  { "\239\187\191", "UTF-8" },
  { "\255\254\0\0", "UTF-32LE" },
  { "\0\0\254\255", "UTF-32BE" },
  { "\255\254", "UTF-16LE" },
  { "\254\255", "UTF-16BE" },
}

local CONTAINERS = {
  ["^PK\3\4"] = "a zip file or an Office document",
  ["^\208\207\17\224"] = "an Office document",
  ["^PAR1[\1-\31]"] = "Parquet",
  ["^ARROW1%z"] = "Arrow",
  ["^%%PDF%-%d"] = "a PDF",
  ["^\40\181\47\253"] = "compressed with zstd",
  ["^\253" .. "7zXZ"] = "compressed with xz",
  ["^BZh%d1AY"] = "compressed with bzip2",
}

---@param text string
---@param pattern string
---@return integer
local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

---@param start string a file's first bytes
---@return string? name nil if only the text itself can tell
---@return integer mark the bytes of its byte-order mark
function encoding.declared(start)
  for _, mark in ipairs(MARKS) do
    if start:sub(1, #mark[1]) == mark[1] then return mark[2], #mark[1] end
  end
  start = start:sub(1, 4096)
  for _, name in ipairs(start:find("\0", 1, true) and { "UTF-16LE", "UTF-16BE" } or {}) do
    local text, used = native.to_utf8(start, name)
    local plain = not text:find("[%z\1-\8\14-\25]") and count(text, "[%s%w]") > #start / 4
    if plain and used >= #start - 2 then return name, 0 end
  end
  return nil, 0
end

---@param start string a file's first bytes
---@return string? kind what it is, if it is not text
function encoding.binary_kind(start)
  for pattern, kind in pairs(CONTAINERS) do
    if start:find(pattern) then return kind end
  end
  return not encoding.declared(start)
      and start:sub(1, 8192):find("\0", 1, true)
      and "binary, or text with zero bytes in it"
    or nil
end

---Western text in Windows-1252 has accents here and there, which rarely make UTF-8 by chance.
---Damaged UTF-8 has many whole characters, and another script has long runs of high bytes.
---@param bytes string that are not UTF-8
---@return boolean
function encoding.is_western(bytes)
  local high = count(bytes, "[\128-\255]")
  local whole = 2 * count(bytes, "[\194-\223][\128-\191]")
    + 3 * count(bytes, "[\224-\244][\128-\191][\128-\191]")
  local in_runs = 4 * count(bytes, "[\128-\255][\128-\255][\128-\255][\128-\255]")
  return whole < high / 3 and in_runs < high / 4 and not bytes:find("[\129\141\143\144\157]")
end

return encoding
