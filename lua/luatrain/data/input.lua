---What a data option names: token files, or text to be tokenized.
local Corpus = require("luatrain.data.corpus")
local TokenFile = require("luatrain.data.token_file")
local cache = require("luatrain.io.cache")
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local log = require("luatrain.util.log")
local paths = require("luatrain.data.paths")
local pipes = require("luatrain.data.pipes")
local reader = require("luatrain.io.text")
local sources = require("luatrain.data.sources")
local tokenizers = require("luatrain.tokenizer")

local input = {}

---One of `files` and `origin` is set.
---@class luatrain.Input
---@field name string
---@field files? luatrain.TokenFile[]
---@field origin? luatrain.Origin

local TRAINED, DEFAULT_VOCABULARY = { char = true, bpe = true, sentencepiece = true }, 8000

-- With less text for each token of a vocabulary, most of them are too rare to learn.
local BYTES_A_TOKEN, FEWEST_TOKENS = 450, 500

---@param name string a file, a folder, a pattern or a pipe
---@param flag string
---@param opt table
---@param targets? string a second file, of matching lines
---@param alone? boolean the other ranks do not call this
---@return luatrain.Input
function input.open(name, flag, opt, targets, alone)
  local found, tokens, texts, binary =
    paths.expand(pipes.as_file(name, flag, alone), flag), {}, {}, {}
  if targets then
    flag = flag:gsub("data", "target_data")
    local others = paths.expand(pipes.as_file(targets, flag, alone), flag)
    if found[2] or others[2] then
      errors.user("with %s, give one file of sources and one of targets", flag)
    end
    return { name = name, origin = sources.aligned(found[1], others[1], opt.encoding) }
  end
  for _, path in ipairs(found) do
    local file = fs.size(path) ~= 0 and TokenFile.open(path)
    local list = file and tokens
      or reader.is_binary(path, opt.encoding) and binary
      or fs.size(path) ~= 0 and texts
    if list then table.insert(list, file or path) end
  end
  if tokens[1] then
    paths.note_skipped(texts, "text among token files")
  elseif binary[1] and not texts[1] then
    local message = "%s: %s is binary, as Parquet, Arrow, zip, Office and PDF files are. Give text, "
      .. "which may be compressed or need --encoding, or a token file (.bin, .npy or a shard)."
    errors.user(message, flag, binary[1])
  elseif not texts[1] then
    errors.user("%s: %s is empty. Give a file that has text or tokens.", flag, name)
  end
  paths.note_skipped(binary, "not text")
  return {
    name = name,
    files = tokens[1] and tokens,
    origin = not tokens[1] and sources.open(texts, opt) or nil,
  }
end

---@param kind "char"|"bpe"|"sentencepiece"
---@param origins luatrain.Origin[]
---@param opt table
---@param most integer
---@return luatrain.Tokenizer
local function trained(kind, origins, opt, most)
  local bytes = 0
  for _, path in ipairs(origins[1].paths) do
    local enough = most * BYTES_A_TOKEN - bytes
    bytes = bytes
      + (enough > 0 and kind ~= "char" and #reader.start(path, enough, opt.encoding) or 0)
  end
  local wanted = kind ~= "char" and (opt.vocab_size or most) or 0
  local suited = math.max(FEWEST_TOKENS, math.floor(bytes / BYTES_A_TOKEN))
  local size = opt.vocab_size and wanted or math.min(wanted, suited)
  local key = { kind, size, opt.prefix or "" } ---@type any[]
  for _, origin in ipairs(origins) do
    key[#key + 1] = { Corpus.identity(origin, opt), origin.reading }
  end
  local _, folder = cache.entry("vocabularies", key, function(into)
    if size > 0 then log.note("training a vocabulary of %d tokens", size) end
    tokenizers.train(kind, sources.texts(origins, opt.prefix), size):save(into)
    return {}
  end)
  local tokenizer = tokenizers.load(folder)
  if tokenizer.size < wanted then
    log.note(
      "the data has too little text for %d tokens, so the vocabulary has %d",
      wanted,
      tokenizer.size
    )
  end
  return tokenizer
end

---@param name string? a value of --tokenizer
---@return boolean trained whether it asks for a new vocabulary
function input.is_trained(name)
  return TRAINED[name] or false
end

---The tokenizer that the options ask for. Token files need none.
---@param opt table
---@param train luatrain.Input
---@param val? luatrain.Input
---@param most? integer the size of a new vocabulary, if the data has enough text for it
---@return luatrain.Tokenizer?
function input.tokenizer(opt, train, val, most)
  local name, other = opt.tokenizer, val and val.origin
  if not TRAINED[name] then
    return (name or train.origin or other) and tokenizers.load(name or "byte") or nil
  end
  if not train.origin then
    errors.user("--tokenizer %s is made from text, but %s holds tokens", name, train.name)
  end
  return trained(
    name,
    { train.origin, name == "char" and other or nil },
    opt,
    most or DEFAULT_VOCABULARY
  )
end

return input
