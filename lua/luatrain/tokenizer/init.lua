---Turns text into token ids, which count from 0, and back.
local errors = require("luatrain.errors")
local ffi = require("ffi")

local tokenizer = {}

local END_TOKEN = "<|endoftext|>"
local CHARACTER = "[^\128-\191][\128-\191]*"

---@class luatrain.Tokenizer
---@field kind "byte"|"char"|"bpe"|"sentencepiece"
---@field size integer one more than the greatest id
---@field eos? integer the token that ends a document. Only `char` may lack one: see `ensure_eos`
---@field bos? integer the token that the model wants before each document, if it wants one
---@field fingerprint string changes whenever the ids of some text would
---@field private pieces string[]
---@field private ids table<string, integer>
---@field private added string[]
local Tokenizer = {}
Tokenizer.__index = Tokenizer

---@private
function Tokenizer:refresh()
  local hash, all = 0, self.kind .. table.concat(self.pieces, "\255")
  for i = 1, #all do
    hash = (hash * 257 + all:byte(i)) % 35184372088777
  end
  self.size, self.fingerprint = #self.pieces, ("%016x"):format(hash)
end

---@param kind string
---@param pieces string[]
---@return luatrain.Tokenizer
local function new(kind, pieces)
  local self = setmetatable({ kind = kind, pieces = pieces, ids = {}, added = {} }, Tokenizer)
  for i, piece in ipairs(pieces) do
    self.ids[piece] = i - 1
  end
  self:refresh()
  return self
end

---Adds no token of its own. A character that `char` lacks is a user's error.
---@param text string
---@return integer[]
function Tokenizer:encode(text)
  local ids, at = {}, 1
  while at <= #text do
    local piece = text:match(self.kind == "byte" and "^." or "^.[\128-\191]*", at)
    for _, token in ipairs(self.added) do
      if #token > #piece and text:sub(at, at + #token - 1) == token then piece = token end
    end
    if not self.ids[piece] then
      errors.user("the char tokenizer has no '%s'. Remove it, or use --tokenizer byte.", piece)
    end
    ids[#ids + 1], at = self.ids[piece], at + #piece
  end
  return ids
end

---@param texts string[]
---@return string[] packed each text's ids as native uint32
function Tokenizer:encode_packed(texts)
  local packed = {}
  for i, text in ipairs(texts) do
    local ids = self:encode(text)
    local array = ffi.new("uint32_t[?]", #ids)
    for j, id in ipairs(ids) do
      array[j - 1] = id
    end
    packed[i] = ffi.string(array, 4 * #ids)
  end
  return packed
end

---How many leading bytes get the same ids whatever follows `text`; 0 if no such place is known.
---@param text string
---@return integer
function Tokenizer:safe_cut(text)
  local cut = math.max(#text - 1, 0)
  for at = cut, 1, -1 do
    local safe = self.kind == "byte" or not text:find("^[\128-\191]", at + 1)
    for _, token in ipairs(self.added) do
      for inside = 1, math.min(#token - 1, at) do
        local seen = text:sub(at - inside + 1, at - inside + #token)
        safe = safe and seen ~= token:sub(1, #seen)
      end
    end
    if safe then return at end
  end
  return 0
end

---A function from the next id to the characters that it completes. With nil it flushes.
---@return fun(id?: integer): string
function Tokenizer:stream()
  local held = ""
  return function(id)
    local text = held .. (id and self.pieces[id + 1] or "")
    local open = text:find("[\194-\244]$")
      or text:find("[\224-\244][\128-\191]$")
      or text:find("[\240-\244][\128-\191][\128-\191]$")
      or #text + 1
    held = id and text:sub(open) or ""
    return text:sub(1, open - 1) .. ((id or open > #text) and "" or "\239\191\189")
  end
end

---@param ids integer[]
---@return string
function Tokenizer:decode(ids)
  local stream, parts = self:stream(), {}
  for i = 1, #ids + 1 do
    parts[i] = stream(ids[i])
  end
  return table.concat(parts)
end

---@param token string
---@return integer? id nil unless `token` is one token
function Tokenizer:id(token)
  return self.ids[token]
end

---Makes each string one token wherever it occurs. `size` may grow, so a model's embedding must too.
---@param tokens string[]
---@return integer[] ids
function Tokenizer:add_tokens(tokens)
  local ids = {}
  for i, token in ipairs(tokens) do
    if not self.ids[token] then
      self.ids[token] = #self.pieces
      table.insert(self.pieces, token)
      table.insert(self.added, token)
    end
    ids[i] = self.ids[token]
  end
  self:refresh()
  return ids
end

---Returns `eos`, after adding `<|endoftext|>` if there was none. Data made of documents or pairs
---calls this before it encodes anything, so read `size` and `fingerprint` after loading the data.
---@return integer
function Tokenizer:ensure_eos()
  self.eos = self.eos or self:add_tokens({ END_TOKEN })[1]
  return self.eos
end

---Each byte is its own id, and 256 is the end token.
---@return luatrain.Tokenizer
function tokenizer.byte()
  local pieces = {}
  for byte = 0, 255 do
    pieces[byte + 1] = string.char(byte)
  end
  local self = new("byte", pieces)
  self:ensure_eos()
  return self
end

---The distinct characters of a text in code point order, and no end token.
---@param next_text fun(): string? the text, in parts that end with whole characters
---@return luatrain.Tokenizer
function tokenizer.char(next_text)
  local seen, pieces = {}, {}
  for text in next_text do
    for character in text:gmatch(CHARACTER) do
      if not seen[character] then pieces[#pieces + 1] = character end
      seen[character] = true
    end
  end
  table.sort(pieces)
  return new("char", pieces)
end

---@param name string
---@return luatrain.Tokenizer
function tokenizer.load(name)
  if name ~= "byte" then errors.user("cannot load the tokenizer %s. Use byte or char.", name) end
  return tokenizer.byte()
end

return tokenizer
