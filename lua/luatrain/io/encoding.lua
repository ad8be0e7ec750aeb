---Turns a file's bytes into UTF-8 with iconv. uchardet names the encoding if the user does not.
local errors = require("luatrain.util.errors")
local log = require("luatrain.util.log")
local native = require("luatrain._io")
local utf8 = require("luatrain.util.utf8")

local encoding = {}

local WESTERN = "WINDOWS-1252"
local BAD = "%s:%d: this is not %s text. The file is damaged or mixed, or has another encoding: "
  .. "name that with --encoding, or convert it with iconv."
local MIXED = "%s starts in %s, but has UTF-8 after line %d. Convert its parts with iconv."
local UNCLEAR = "%s may be %s, which gives %s, or a Western encoding such as %s. Give --encoding, "
  .. "or convert it with iconv."
local LACKING =
  "%s: this system's iconv lacks the encoding %s. Give --encoding a name from iconv -l."

---Windows adds punctuation to these. And iconv's SHIFT_JIS turns a backslash into a yen sign.
local ON_WINDOWS = {
  ["ISO-8859-1"] = WESTERN,
  ["ISO-8859-8"] = "WINDOWS-1255",
  ["ISO-8859-9"] = "WINDOWS-1254",
  ["ISO-8859-13"] = "WINDOWS-1257",
  ["ISO-8859-16"] = "WINDOWS-1250",
  SHIFT_JIS = "CP932",
}

---uchardet takes Western text that has few accents, or a language that it lacks, for one of these.
local RARE = " IBM852 MAC-CENTRALEUROPE ISO-8859-3 ISO-8859-4 ISO-8859-10 VISCII "
local EASTERN = " WINDOWS-1250 ISO-8859-2 WINDOWS-1257 "
local SIGNS = "‘’‚“”„«»–—…•·°§©®™€£½²µ´\194\160"
local ALPHABETS = {
  "àçèéêëíìïóòöúùüÀÇÈÉË", -- Afrikaans, Albanian, Catalan, Dutch and Italian
  "áçéëíïñóöúüÁÉÍÑÓÚ", -- Spanish, and Dutch again
  "áæðéíóöúýþÁÆÐÉÍÓÖÚÝÞ", -- Icelandic
  "äõöüšžÄÕÖÜŠŽ", -- Estonian
}
local AMBIGUOUS = "\195[\166\168\170\172\176\177\185]" -- æèêìðñù, which Windows-1250 has as ćčęěđńů

---uchardet takes damaged UTF-8 for another encoding, and iconv would take any bytes for that.
---@param bytes string
---@return boolean
local function is_mostly_utf8(bytes)
  local bad =
    bytes:gsub("[\224-\244][\128-\191][\128-\191]+", ""):gsub("[\194-\223][\128-\191]", "")
  return #bytes - #bad > select(2, bad:gsub("[\128-\255]", ""))
end

---@param text string
---@param alphabet string
---@return string others the characters that are not in it
local function beyond(text, alphabet)
  return (
    text:gsub(utf8.CHARACTER, function(char)
      return alphabet:find(char, 1, true) and ""
    end)
  )
end

---Weighs uchardet's guess against Windows-1252, by the letters which that would give.
---@param bytes string
---@param guess string
---@return string? name nil if the bytes do not tell
local function weigh(bytes, guess)
  local rare = RARE:find(" " .. guess .. " ", 1, true)
  if not (rare or EASTERN:find(" " .. guess .. " ", 1, true)) then return guess end
  local letters, western = "", assert(native.open_decoder(WESTERN))
  for code = 128, 255 do
    local char = bytes:find(string.char(code), 1, true) and western:decode(string.char(code))
    if char then letters = letters .. (char == "" and "�" or beyond(char, SIGNS)) end
  end
  if rare then -- any letter from À to ÿ may be a loan word's
    return beyond(letters:gsub("\195.", ""), "šžœ¡¿ºª³¼¾") == "" and WESTERN or nil
  end
  for _, alphabet in ipairs(ALPHABETS) do
    if beyond(letters, alphabet) == "" then
      local too_few = #letters <= #"èé" and letters:find(AMBIGUOUS) and guess ~= "WINDOWS-1257"
      return not too_few and WESTERN or nil
    end
  end
  return guess == "ISO-8859-2" and bytes:find("[\128-\159]") and "WINDOWS-1250" or guess
end

---@param bytes string a file's first
---@return string? name if they are UTF-16 or UTF-32
function encoding.wide(bytes)
  local marked = native.guess_encoding(bytes:sub(1, 4)):match("^UTF%-[13].*")
  local at = bytes:sub(1, 256):find("[%g%s]%z[%g%s]%z") -- uchardet needs a byte-order mark
  return marked or at and (at % 2 == 1 and "UTF-16LE" or "UTF-16BE")
end

---@param path string
---@param bytes string
---@param valid boolean whether they are UTF-8
---@return string? name nil if they are ASCII
local function detect(path, bytes, valid)
  local name = (not valid or bytes:find("\0", 1, true)) and encoding.wide(bytes)
  if name then return name end
  local high = bytes:match("^[%z\1-\127]*()")
  if high > #bytes then return bytes:find("\27$B", 1, true) and "ISO-2022-JP" or nil end
  local guess = (valid or is_mostly_utf8(bytes)) and "UTF-8" or native.guess_encoding(bytes)
  if guess == "" or guess == "ASCII" or guess == "UTF-8" then return "UTF-8" end
  guess = ON_WINDOWS[guess] or guess
  name = weigh(bytes, guess)
  local from = math.max(1, high - 12)
  local piece = bytes:sub(from, from + 200):match("[^\r\n]-[\128-\255][^\r\n]*")
  local decoder = native.open_decoder(name or guess)
  local sample = utf8.quoted(decoder and decoder:decode(piece, true) or "")
  if not name then errors.user(UNCLEAR, path, guess, sample, WESTERN) end
  log.once("%s is read as %s: %s. If that is wrong, give --encoding.", path, name, sample)
  return name
end

---@param path string for messages
---@param given? string iconv's name; without it, the first part that is not ASCII decides
---@return fun(bytes: string, last: boolean): string decode gives whole characters of each part
function encoding.decoder(path, given)
  local name, iconv, rest, line = given, nil, "", 1
  return function(bytes, last)
    bytes = rest .. bytes
    local used = iconv and 0 or (native.first_bad_byte(bytes) or #bytes + 1) - 1
    local text = bytes:sub(1, used)
    if not name then
      local valid = #bytes - used <= (last and 0 or utf8.unfinished(bytes))
      name = detect(path, valid and text or bytes, valid)
    elseif not given and not name:find("^UTF") and is_mostly_utf8(bytes) then
      errors.user(MIXED, path, name, line)
    end
    if name and name ~= "UTF-8" then
      iconv = iconv or native.open_decoder(name) or errors.user(LACKING, path, name)
      text, used = iconv:decode(bytes, last)
    end
    local stop = text:find("\n", 1, true)
    while stop do
      line, stop = line + 1, text:find("\n", stop + 1, true)
    end
    rest = bytes:sub(used + 1)
    if #rest > (last and 0 or 3) then errors.user(BAD, path, line, name or "UTF-8") end
    return text
  end
end

return encoding
