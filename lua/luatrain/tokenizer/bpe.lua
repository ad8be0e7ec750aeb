---Byte-level BPE, as tokenizer.json describes it.
local errors = require("luatrain.util.errors")
local json = require("luatrain.io.json")
local native = require("luatrain._io")
local utf8 = require("luatrain.util.utf8")

local bpe = {}

bpe.GPT2_PATTERN = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

-- The files write each byte as a visible character.
local VISIBLE, BYTES, hidden = {}, {}, 0
for byte = 0, 255 do
  local shows = (byte > 32 and byte < 127) or (byte > 160 and byte ~= 173)
  local character = utf8.char(shows and byte or 256 + hidden)
  hidden = hidden + (shows and 0 or 1)
  VISIBLE[string.char(byte)], BYTES[character] = character, string.char(byte)
end

---@param token string as the files write it
---@return string
local function to_bytes(token)
  return (token:gsub("[\194-\197][\128-\191]", BYTES))
end

---@param bytes string
---@return string token as the files write it
function bpe.visible(bytes)
  return (bytes:gsub(".", VISIBLE))
end

---@param value any
---@return any value nil for null
local function given(value)
  if value ~= json.null then return value end
end

---@param step any a normalizer or pre-tokenizer
---@param key string under which a sequence lists its steps
---@return table[] steps
function bpe.steps(step, key)
  if type(step) ~= "table" then return {} end
  if step.type ~= "Sequence" then return { step } end
  local all = {}
  for _, inner in ipairs(type(step[key]) == "table" and step[key] or {}) do
    for _, item in ipairs(bpe.steps(inner, key)) do
      all[#all + 1] = item
    end
  end
  return all
end

---PCRE2's \s takes a few characters that the reference's does not.
---@param pattern string
---@return string
function bpe.portable(pattern)
  return (pattern:gsub("\\(.)", { s = "\\p{White_Space}", S = "\\P{White_Space}" }))
end

---@param document table
---@param path string
---@return string[] patterns
---@return boolean adds_space
local function read_patterns(document, path)
  local patterns, adds_space = {}, false
  for _, step in ipairs(bpe.steps(document.pre_tokenizer, "pretokenizers")) do
    local regex = step.type == "Split" and type(step.pattern) == "table" and step.pattern.Regex
    if step.type == "ByteLevel" and not (step.add_prefix_space == true and patterns[1]) then
      adds_space = step.add_prefix_space == true
      if step.use_regex ~= false then table.insert(patterns, bpe.portable(bpe.GPT2_PATTERN)) end
    elseif step.type == "Digits" then
      table.insert(patterns, step.individual_digits == true and "\\p{N}" or "\\p{N}+")
    elseif type(regex) == "string" and step.behavior == "Isolated" and step.invert ~= true then
      table.insert(patterns, bpe.portable(regex))
    else
      errors.user("%s: this %s pre-tokenizer is not supported", path, tostring(step.type))
    end
  end
  return patterns, adds_space
end

---@param vocab any
---@param path string
---@param convert? fun(token: string): string
---@return string[] pieces by id + 1, with "" in the gaps
function bpe.read_pieces(vocab, path, convert)
  local pieces, size = {}, 0
  for token, id in pairs(type(vocab) == "table" and vocab or { false }) do
    if type(token) ~= "string" or type(id) ~= "number" or id % 1 ~= 0 or id < 0 or id >= 2 ^ 24 then
      errors.user("%s: the vocabulary must map tokens to ids from 0 to 2^24", path)
    end
    pieces[id + 1], size = convert and convert(tostring(token)) or token, math.max(size, id + 1)
  end
  for i = 1, size do
    pieces[i] = pieces[i] or ""
  end
  return pieces
end

---@param merges any
---@param path string
---@return string[] sides left, right, left, right...
local function read_merges(merges, path)
  local sides = {}
  for i, merge in ipairs(type(merges) == "table" and merges or {}) do
    local pair = type(merge) == "string" and { merge:match("^([^ ]+) ([^ ]+)$") } or merge
    if type(pair) ~= "table" or type(pair[1]) ~= "string" or type(pair[2]) ~= "string" then
      errors.user("%s: merge %d is not a pair of tokens", path, i)
    end
    sides[2 * i - 1], sides[2 * i] = to_bytes(pair[1]), to_bytes(pair[2])
  end
  return sides
end

---@param document table
---@param path string
---@return boolean composes whether texts are put in Unicode's composed form
local function read_normalizer(document, path)
  local steps = bpe.steps(document.normalizer, "normalizers")
  for _, step in ipairs(steps) do
    if step.type ~= "NFC" then
      errors.user("%s: the %s normalizer is not supported", path, tostring(step.type))
    end
  end
  for _, key in ipairs({ "dropout", "continuing_subword_prefix", "end_of_word_suffix" }) do
    local value = given(document.model[key])
    if value and value ~= "" and value ~= 0 then
      errors.user("%s: %s is not supported", path, key)
    end
  end
  return steps[1] ~= nil
end

---@param document table a tokenizer.json
---@param path string for messages
---@return luatrain.Vocabulary
function bpe.vocabulary(document, path)
  local model, composes = document.model, read_normalizer(document, path)
  local patterns, adds_space = read_patterns(document, path)
  local pieces, merges =
    bpe.read_pieces(model.vocab, path, to_bytes), read_merges(model.merges, path)
  local engine, problem = native.bpe(pieces, merges, patterns, model.ignore_merges == true)
  if not engine then return errors.user("%s: %s", path, problem) end
  local key = require("luatrain._core").key
  local plain = not merges[1] and not composes and not adds_space and model.ignore_merges ~= true
  return {
    kind = merges[1] and "bpe" or "byte",
    size = #pieces,
    identity = {
      key(table.concat(pieces, "\0 ")),
      key(table.concat(merges, "\0 ")),
      patterns,
      composes,
      adds_space,
    },
    cuts = plain and "anywhere" or patterns[1] and (adds_space and "spaces" or "lines") or nil,
    encode = function(texts)
      for i, text in ipairs((composes or adds_space) and texts or {}) do
        text = composes and native.nfc(text) or text
        texts[i] = adds_space and text:byte() ~= 32 and " " .. text or text
      end
      local packed, failure = engine:encode(texts)
      return packed or errors.user("%s: %s", path, failure)
    end,
    piece = function(id)
      return (engine:piece(id))
    end,
    id = function(token)
      return engine:id(token)
    end,
  }
end

---A tokenizer.json of GPT-2's kind.
---@param vocab table<string, integer>
---@param merges string[]
---@return table
function bpe.document(vocab, merges)
  local bytes = { type = "ByteLevel", add_prefix_space = false, trim_offsets = true }
  bytes.use_regex = merges[1] ~= nil
  local model = { type = "BPE", vocab = vocab, merges = merges }
  return {
    version = "1.0",
    added_tokens = {},
    pre_tokenizer = bytes,
    decoder = bytes,
    model = model,
  }
end

return bpe
