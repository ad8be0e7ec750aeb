---An origin's records as token ids, made once and kept in the cache.
local Encoder = require("luatrain.data.encoder")
local File = require("luatrain.io.file")
local Ranges = require("luatrain.data.ranges")
local TokenFile = require("luatrain.data.token_file")
local cache = require("luatrain.io.cache")
local ffi = require("ffi")
local format = require("luatrain.util.format")
local fs = require("luatrain.io.fs")
local log = require("luatrain.util.log")
local permute = require("luatrain.data.permutation")
local random = require("luatrain.tensor.random")

---@class luatrain.Corpus
---@field key string
---@field records integer
---@field tokens luatrain.TokenFile
---@field private ends luatrain.TokenFile
local Corpus = {}
Corpus.__index = Corpus

local CACHE_FORMAT = 2
local PAGE = 4096 -- records whose ends are read at once
local MOST_CHOICES = 100000 -- past this many records, neighbours are held out together

---What an origin's files hold, and how they are read.
---@param origin luatrain.Origin
---@param opt table
---@return table
function Corpus.identity(origin, opt)
  if not origin.identity then
    local hashes = {}
    for i, path in ipairs(origin.paths) do
      hashes[i] = File.hash(path)
    end
    local fields = { opt.text_field or "", opt.source_field or "", opt.target_field or "" }
    origin.identity = { CACHE_FORMAT, origin.kind, hashes, fields, opt.control_field or "" }
  end
  return origin.identity
end

---@param origin luatrain.Origin
---@param tokenizer luatrain.Tokenizer
---@param how luatrain.Encoding
---@param folder string
---@return table facts
local function write(origin, tokenizer, how, folder)
  local bytes = 0
  for _, path in ipairs(origin.paths) do
    bytes = bytes + (fs.size(path) or 0)
  end
  if bytes > 2e7 then log.note("tokenizing %s, once, into %s", format.bytes(bytes), folder) end
  local narrow = tokenizer.size <= 2 ^ 16 and origin.kind ~= "pairs" and origin.kind ~= "messages"
  local tokens, ends = File.create(fs.join(folder, "tokens")), File.create(fs.join(folder, "ends"))
  local encoder = Encoder.new(tokenizer, tokens, narrow, ends)
  for record in origin.records() do
    encoder:add_record(record, how)
  end
  encoder:flush()
  tokens:finish()
  ends:finish()
  return { tokens = encoder.tokens, records = encoder.records, kind = narrow and "u16" or "u32" }
end

---@param key any
---@param make fun(folder: string): table
---@return luatrain.Corpus
---@return table facts
local function cached(key, make)
  local facts, folder = cache.entry("tokens", key, make)
  return setmetatable({
    key = cache.key(key),
    records = facts.records,
    tokens = TokenFile.new(fs.join(folder, "tokens"), 0, facts.kind, facts.tokens),
    ends = TokenFile.new(fs.join(folder, "ends"), 0, "i64", facts.records),
  }, Corpus),
    facts
end

---Records that need no tokenizer.
---@param key any plain: all that they depend on
---@param each fun(add: fun(ids: integer[])) passes every record to `add`
---@return luatrain.Corpus
---@return integer longest
function Corpus.of_ids(key, each)
  local corpus, facts = cached({ CACHE_FORMAT, key }, function(folder)
    local tokens, ends =
      File.create(fs.join(folder, "tokens")), File.create(fs.join(folder, "ends"))
    local facts = { tokens = 0, records = 0, longest = 0, kind = "u32" }
    each(function(ids)
      facts.tokens, facts.records = facts.tokens + #ids, facts.records + 1
      facts.longest = math.max(facts.longest, #ids)
      tokens:write(ffi.string(ffi.new("uint32_t[?]", #ids, ids), 4 * #ids))
      ends:write(ffi.string(ffi.new("int64_t[1]", facts.tokens), 8))
    end)
    tokens:finish()
    ends:finish()
    return facts
  end)
  return corpus, facts.longest
end

---@param origin luatrain.Origin
---@param tokenizer luatrain.Tokenizer
---@param how luatrain.Encoding
---@param opt table
---@return luatrain.Corpus
function Corpus.of(origin, tokenizer, how, opt)
  local key = { Corpus.identity(origin, opt), tokenizer:_fingerprint(), how, origin.reading }
  return (cached(key, function(into)
    return write(origin, tokenizer, how, into)
  end))
end

---@param record integer from 0; the count of records gives the end
---@return integer token where it starts
function Corpus:start(record)
  return record == 0 and 0 or self.ends:read(record - 1, 1)[1]
end

---@param records luatrain.Ranges
---@param limit integer tokens
---@return integer[] indices from 1, of those among them that are longer
function Corpus:longer_than(records, limit)
  local found, index, ends, loaded = {}, 0, {}, -1
  for i, first in ipairs(records.starts) do
    for record = first, first + records.ends[i] - (records.ends[i - 1] or 0) - 1 do
      local page, place = math.floor(record / PAGE), record % PAGE
      if page ~= loaded then
        ends, loaded = self.ends:read(page * PAGE, math.min(PAGE, self.records - page * PAGE)), page
        ends[0] = self:start(page * PAGE)
      end
      index = index + 1
      if ends[place + 1] - ends[place] > limit then found[#found + 1] = index end
    end
  end
  return found
end

---@param record integer from 0
---@return integer[]
function Corpus:read(record)
  local start = self:start(record)
  return self.tokens:read(start, self:start(record + 1) - start)
end

---@param records luatrain.Ranges
---@return luatrain.Ranges tokens
function Corpus:tokens_of(records)
  local tokens = Ranges.new()
  for i, first in ipairs(records.starts) do
    local start, count = self:start(first), records.ends[i] - (records.ends[i - 1] or 0)
    tokens:add(start, self:start(first + count) - start, self.tokens)
  end
  return tokens
end

---Holds out a seeded choice of records: at least one, if there are two, and never all.
---@param count integer
---@param fraction number
---@return luatrain.Ranges kept
---@return luatrain.Ranges held
function Corpus.split(count, fraction)
  local run = math.max(1, math.ceil(count / MOST_CHOICES))
  local choices, key = math.ceil(count / run), random.key("held out")
  local wanted = fraction > 0 and math.max(1, math.floor(choices * fraction + 0.5)) or 0
  local kept, held = Ranges.new(), Ranges.new()
  wanted = math.min(wanted, choices - 1)
  for choice = 0, choices - 1 do
    local part = wanted > 0 and permute(choice, choices, key) < wanted and held or kept
    part:add(choice * run, math.min(run, count - choice * run))
  end
  return kept, held
end

return Corpus
