---From the data options to a training set, a validation set and their tokenizer.
local Corpus = require("luatrain.data.corpus")
local Examples = require("luatrain.data.examples")
local Ranges = require("luatrain.data.ranges")
local Windows = require("luatrain.data.windows")
local cache = require("luatrain.io.cache")
local errors = require("luatrain.util.errors")
local format = require("luatrain.util.format")
local input = require("luatrain.data.input")
local log = require("luatrain.util.log")
local released = require("luatrain.data.released")
local settings = require("luatrain.util.settings")

---@class luatrain.LoadOptions
---@field tokenizer? luatrain.Tokenizer in place of the one that the options name
---@field model? luatrain.Pretrained token files must keep within its vocabulary
---@field translates? boolean makes pairs for an encoder-decoder
---@field most_tokens? integer the size of a new vocabulary, if the data has enough text for it
---@field shrinks? boolean a text shorter than a window makes one short window

---@class luatrain.Loading
---@field opt table
---@field how luatrain.LoadOptions
---@field tokenizer? luatrain.Tokenizer
---@field controls? string[]
---@field was_released? function

local check_opt = settings.checker(
  "lt.data.load",
  "data val_data val_fraction target_data val_target_data data_form encoding data_header "
    .. "data_separator text_field source_field target_field control_field prefix tokenizer "
    .. "vocab_size seq_len separate_documents batch_size grad_accum shuffle"
)
local check_how = settings.checker("lt.data.load", "tokenizer model translates most_tokens shrinks")

local NOUNS = { lines = "line", pairs = "pair", messages = "conversation" }

---@param job luatrain.Loading
---@param streams luatrain.Stream[]
---@return luatrain.Dataset
local function windows(job, streams)
  local boundary = job.opt.separate_documents and job.tokenizer and job.tokenizer.eos or nil
  if job.opt.separate_documents and not boundary then
    errors.user("--separate_documents needs a tokenizer with an end token. Give --tokenizer.")
  end
  local tokens = 0
  for _, stream in ipairs(streams) do
    tokens = tokens + stream.tokens.count
  end
  local length = job.how.shrinks and math.max(1, math.min(job.opt.seq_len, tokens - 1))
    or job.opt.seq_len
  local dataset = Windows.new(streams, length, boundary)
  dataset.tokens, dataset.description = tokens, format.some(tokens, "token")
  return dataset
end

---@param job luatrain.Loading
---@param tokens luatrain.Ranges
---@param fraction number
---@return luatrain.Dataset, luatrain.Dataset
local function split_end(job, tokens, fraction)
  local kept = math.floor(tokens.count * (1 - fraction))
  return windows(job, { { tokens = tokens:slice(0, kept) } }),
    windows(job, { { tokens = tokens:slice(kept, tokens.count - kept) } })
end

---@param job luatrain.Loading
---@param files luatrain.TokenFile[]
---@param fraction number
---@return luatrain.Dataset, luatrain.Dataset, any identity
local function from_tokens(job, files, fraction)
  if job.how.translates then errors.user("%s holds tokens, but this needs pairs", files[1].path) end
  local limit = job.how.model and job.how.model.config.vocab_size
    or job.opt.vocab_size
    or job.tokenizer and job.tokenizer.size
  local tokens, identity, size = Ranges.new(), {}, 1
  for i, file in ipairs(files) do
    local largest = file:largest()
    if largest.id >= (limit or (2 ^ 24)) then
      local message = "%s: token %.0f has the id %.0f, beyond the vocabulary of %d. "
        .. "Use the tokenizer and the model that the file was made for."
      errors.user(message, file.path, largest.at, largest.id, limit or (2 ^ 24))
    end
    tokens:add(0, file.count, file)
    identity[i], size = file:fingerprint(), math.max(size, largest.id + 1)
  end
  local train, val = split_end(job, tokens, fraction)
  train.vocab_size = size
  return train, val, identity
end

---Each record's control token, which this adds to the tokenizer.
---@param job luatrain.Loading
---@param origin luatrain.Origin
---@return integer[] ids
local function control_tokens(job, origin)
  local names, seen, ids = {}, {}, {}
  for record in origin.records() do
    local name = ("<%s: %s>"):format(origin.control_field, record.label:match("^%s*(.-)%s*$"))
    if not seen[name] then names[#names + 1] = name end
    seen[name], ids[#ids + 1] = true, name
  end
  table.sort(names)
  job.tokenizer:add_tokens(names)
  for i, name in ipairs(ids) do
    ids[i] = job.tokenizer:id(name)
  end
  job.controls = job.controls or names
  return ids
end

---One stream for each control token.
---@param corpus luatrain.Corpus
---@param records luatrain.Ranges
---@param controls integer[]
---@return luatrain.Stream[]
local function by_control(corpus, records, controls)
  local streams, chosen = {}, {}
  for index = 0, records.count - 1 do
    local record = records:locate(index)
    local control = controls[record + 1]
    if not chosen[control] then streams[#streams + 1] = { control = control } end
    chosen[control] = (chosen[control] or Ranges.new()):add(record, 1)
  end
  for _, stream in ipairs(streams) do
    stream.tokens = corpus:tokens_of(chosen[stream.control])
  end
  return streams
end

---@param job luatrain.Loading
---@return integer? id from which an encoder-decoder's decoder starts
local function start_token(job)
  if not job.how.translates then return nil end
  if not job.how.model then return job.tokenizer:id("<pad>") or job.tokenizer.eos end
  return job.how.model.config.start_token
    or errors.user("%s is a decoder, but this needs a T5", job.how.model.where)
end

---@param origin luatrain.Origin
---@param records luatrain.Ranges
---@return luatrain.Record[]
local function texts_of(origin, records)
  local texts, number = {}, 0
  for record in origin.records() do
    if #texts == records.count then break end
    if records:locate(#texts) == number then texts[#texts + 1] = record end
    number = number + 1
  end
  return texts
end

---@param job luatrain.Loading
---@param origin luatrain.Origin
---@param corpus luatrain.Corpus
---@param records luatrain.Ranges
---@return luatrain.Dataset
local function examples(job, origin, corpus, records)
  local dataset = Examples.new(corpus, records, job.opt.seq_len, start_token(job))
  local noun, cut = NOUNS[origin.kind], dataset:count_cut()
  dataset.description = format.some(dataset.size, noun)
  function dataset.texts()
    return texts_of(origin, records)
  end
  if cut > 0 then
    local message = "%s: %s of %s cut to the length limit, --seq_len %d"
    log.note(message, origin.paths[1], format.count(cut), dataset.description, job.opt.seq_len)
  end
  return dataset
end

---@param job luatrain.Loading
---@param origin luatrain.Origin
---@param fraction number
---@return luatrain.Dataset, luatrain.Dataset, any identity
local function from_text(job, origin, fraction)
  local tokenizer, kind =
    job.tokenizer, --[[@as luatrain.Tokenizer]]
    origin.kind
  local how = { closes = kind ~= "text", closes_source = job.how.translates or false }
  how.prefix = kind == "pairs" and job.opt.prefix or nil
  local corpus = Corpus.of(origin, assert(tokenizer), how, job.opt)
  local kept, held = Corpus.split(corpus.records, fraction)
  job.was_released = job.was_released
    or released.matcher(origin, corpus, assert(tokenizer), how, job.opt)
  if NOUNS[kind] then
    return examples(job, origin, corpus, kept), examples(job, origin, corpus, held), corpus.key
  end
  local controls = origin.controls
  if controls then
    local train = windows(job, by_control(corpus, kept, controls))
    return train, windows(job, by_control(corpus, held, controls)), corpus.key
  end
  local train = windows(job, { { tokens = corpus:tokens_of(kept) } })
  local val = windows(job, { { tokens = corpus:tokens_of(held) } })
  -- One text, or too few documents to hold one out for a small fraction, gives up its end.
  if fraction > 0 and (corpus.records * fraction < 0.5 or val.size == 0) then
    train, val = split_end(job, Ranges.new():add(0, corpus.tokens.count, corpus.tokens), fraction)
  end
  return train, val, corpus.key
end

---Adds the tokens that an input needs, before anything is encoded.
---@param job luatrain.Loading
---@param given luatrain.Input?
local function extend_tokenizer(job, given)
  local origin, tokenizer = given and given.origin, job.tokenizer
  if not (origin and tokenizer) then return end
  if origin.kind ~= "text" then tokenizer:_ensure_eos() end
  if origin.kind == "messages" then tokenizer:add_tokens({ "<|im_start|>", "<|im_end|>" }) end
  if origin.control_field then origin.controls = control_tokens(job, origin) end
end

---@param job luatrain.Loading
---@param given luatrain.Input
---@param fraction number
---@return luatrain.Dataset kept
---@return luatrain.Dataset held
local function read(job, given, fraction)
  local kept, held, identity = (given.files and from_tokens or from_text)(
    job,
    given.files or given.origin --[[@as any]],
    fraction
  )
  kept.fingerprint = (given.origin and released.NEWER or "") .. cache.key({ identity, kept.size })
  kept._had_fingerprint = job.was_released
  if kept.size > 0 then return kept, held end
  if not kept.tokens then errors.user("%s holds no samples", given.name) end
  local message =
    "%s has %s%s, but one window of --seq_len %d needs %d. Give more data, or a smaller --seq_len."
  local part = fraction > 0 and (" (%d before --val_fraction)"):format(kept.tokens + held.tokens)
    or ""
  return errors.user(
    message,
    given.name,
    kept.description,
    part,
    job.opt.seq_len,
    job.opt.seq_len + 1
  )
end

---@param opt table the options of `lt.data.options`
---@param how? luatrain.LoadOptions
---@return luatrain.Dataset train
---@return luatrain.Dataset? val nil if nothing is held out
---@return luatrain.Tokenizer? tokenizer nil for token files that came without one
local function load(opt, how)
  check_opt(opt)
  check_how(how)
  if not opt.data then errors.user("give the data with --data") end
  if type(opt.seq_len) ~= "number" then
    error("load: give `seq_len`, the tokens in a sample, as lt.data.options does", 0)
  end
  local main = input.open(opt.data, "--data", opt, opt.target_data)
  local other = opt.val_data and input.open(opt.val_data, "--val_data", opt, opt.val_target_data)
  how = how or {}
  if how.model and how.model.config.start_token and not how.translates then
    errors.user("%s is an encoder-decoder. Train it with t5_finetune.", how.model.where)
  end
  if
    how.model
    and (main.origin or other and other.origin)
    and not how.tokenizer
    and not opt.tokenizer
  then
    errors.user(
      "%s has no tokenizer. Give the one that its data was made with, as --tokenizer.",
      how.model.where
    )
  end
  local job = {
    opt = opt,
    how = how,
    tokenizer = how.tokenizer or input.tokenizer(opt, main, other, how.most_tokens),
  }
  extend_tokenizer(job, main)
  extend_tokenizer(job, other)
  local fraction = not other and opt.val_fraction or 0
  local train, val = read(job, main, fraction)
  if other then val = read(job, other, 0) end
  if val.size == 0 and fraction > 0 then
    log.warn("%s held out make no whole sample, so there is no validation", val.description)
  end
  local least = math.max(train.vocab_size or 0, val.vocab_size or 0)
  train.vocab_size, train.controls =
    math.max(least, job.tokenizer and job.tokenizer.size or 0), job.controls
  return train, val.size > 0 and val or nil, job.tokenizer
end

return load
