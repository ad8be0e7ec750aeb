---Turns records into a file of token ids, a few megabytes at a time.
local Tokenizer = require("luatrain.tokenizer.class")
local errors = require("luatrain.util.errors")
local ffi = require("ffi")

---A text or an id.
---@class luatrain.Queued
---@field text? string
---@field literal? boolean added tokens in it are only text
---@field id? integer
---@field unscored? boolean
---@field ends? boolean a record ends here

---@class luatrain.Encoder
---@field tokens integer written so far
---@field records integer
---@field private tokenizer luatrain.Tokenizer
---@field private output luatrain.File
---@field private index? luatrain.File gets the token count at each record's end, as int64
---@field private narrow boolean
---@field private queue luatrain.Queued[]
---@field private bytes integer of text in the queue
local Encoder = {}
Encoder.__index = Encoder

---Added to an id that is given to the model, but left out of the loss.
Encoder.UNSCORED = 2 ^ 30

local QUEUE_BYTES, QUEUE_ITEMS, LONGEST_UNCUT = 2 ^ 23, 2 ^ 16, 2 ^ 26

---@param tokenizer luatrain.Tokenizer
---@param output luatrain.File
---@param narrow boolean 16-bit ids, or else 32-bit
---@param index? luatrain.File
---@return luatrain.Encoder
function Encoder.new(tokenizer, output, narrow, index)
  local self = { tokenizer = tokenizer, output = output, narrow = narrow, index = index }
  self.tokens, self.records, self.queue, self.bytes = 0, 0, {}, 0
  return setmetatable(self, Encoder)
end

---Encodes and writes what is queued.
function Encoder:flush()
  local texts, literal, total = {}, {}, #self.queue
  for _, item in ipairs(self.queue) do
    if item.text then
      texts[#texts + 1], literal[#texts + 1] = item.text, item.literal
    end
  end
  local packed, taken = self.tokenizer:_encode_packed(texts, literal), 0
  for _, ids in ipairs(packed) do
    total = total + #ids / 4
  end
  local out = ffi.new(self.narrow and "uint16_t[?]" or "uint32_t[?]", total)
  local ends, count, ended = ffi.new("int64_t[?]", #self.queue), 0, 0
  for _, item in ipairs(self.queue) do
    taken = taken + (item.text and 1 or 0)
    local ids = item.text and packed[taken] or item.id and Tokenizer._pack(item.id) or ""
    local array, mark = ffi.cast("const uint32_t *", ids), item.unscored and Encoder.UNSCORED or 0
    for i = 0, #ids / 4 - 1 do
      out[count + i] = array[i] + mark
    end
    count = count + #ids / 4
    if item.ends then
      ends[ended], ended = self.tokens + count, ended + 1
    end
  end
  self.output:write(ffi.string(out, count * (self.narrow and 2 or 4)))
  if self.index then self.index:write(ffi.string(ends, ended * 8)) end
  self.tokens, self.queue, self.bytes = self.tokens + count, {}, 0
end

---@param item luatrain.Queued
function Encoder:add(item)
  self.queue[#self.queue + 1], self.bytes = item, self.bytes + #(item.text or "")
  if item.ends then self.records = self.records + 1 end
  if self.bytes >= QUEUE_BYTES or #self.queue >= QUEUE_ITEMS then self:flush() end
end

---Adds a text of any length, cut only where that changes no id.
---@param next_part fun(): string?
function Encoder:add_parts(next_part)
  local held = ""
  for part in next_part do
    held = held .. part
    local cut = self.tokenizer:_safe_cut(held, #held - #part - 256, #held - 256)
    if cut then
      self:add({ text = held:sub(1, cut) })
      held = held:sub(cut + 1)
    elseif #held > LONGEST_UNCUT then
      errors.user("the text runs for 64 MB with no word break. Split it into documents.")
    end
  end
  self:add({ text = held })
end

---ChatML. A turn's own text never becomes a control token.
---@param messages { role: string, content: string }[]
function Encoder:add_conversation(messages)
  local start, stop = self.tokenizer:id("<|im_start|>"), self.tokenizer:id("<|im_end|>")
  for i, turn in ipairs(messages) do
    local unscored = turn.role ~= "assistant"
    if i > 1 then self:add({ text = "\n", unscored = true }) end
    self:add({ id = start, unscored = true })
    self:add({ text = turn.role .. "\n", literal = true, unscored = true })
    self:add({ text = turn.content, literal = true, unscored = unscored })
    self:add({ id = stop, unscored = unscored })
  end
end

---@class luatrain.Encoding
---@field closes boolean each record ends with the end token
---@field separates? boolean an end token goes only between records
---@field closes_source? boolean so does a pair's source, as an encoder wants
---@field prefix? string goes before each source

---@param record luatrain.Record
---@param how luatrain.Encoding
function Encoder:add_record(record, how)
  local tokenizer = self.tokenizer
  if how.separates and self.records > 0 then self:add({ id = tokenizer.eos }) end
  if how.closes and tokenizer.bos and not how.closes_source then
    self:add({ id = tokenizer.bos, unscored = not record.text and not record.parts })
  end
  if record.parts then self:add_parts(record.parts) end
  if record.messages then self:add_conversation(record.messages) end
  if record.source then
    self:add({ text = (how.prefix or "") .. record.source, unscored = true })
  end
  if record.source and how.closes_source then self:add({ id = tokenizer.eos, unscored = true }) end
  local text = record.text or record.target
  if text then self:add({ text = text }) end
  self:add({ id = how.closes and not record.messages and tokenizer.eos or nil, ends = true })
end

return Encoder
