---A dataset whose samples are whole records: lines, pairs or conversations.
local Encoder = require("luatrain.data.encoder")

---@class luatrain.Examples: luatrain.Dataset
---@field corpus luatrain.Corpus
---@field records luatrain.Ranges
---@field length integer the most rows that a sequence may have
local Examples = {}
Examples.__index = Examples

local UNSCORED = Encoder.UNSCORED

---@param corpus luatrain.Corpus
---@param records luatrain.Ranges
---@param length integer
---@param start? integer for an encoder-decoder
---@return luatrain.Examples
function Examples.new(corpus, records, length, start)
  local self = { corpus = corpus, records = records, length = length, start = start }
  self.size, self.has_sources = records.count, start ~= nil
  return setmetatable(self, Examples)
end

---@param ids integer[]
---@param length integer
---@param keeps_end boolean
---@return boolean cut
local function shorten(ids, length, keeps_end)
  local count, last = #ids, ids[#ids]
  for i = count, length + 1, -1 do
    ids[i] = nil
  end
  if keeps_end then ids[#ids] = last end
  return count > length
end

---@param index integer
---@return luatrain.Sample sample with `cut` set if it lost tokens to the length limit
function Examples:sample(index)
  local ids, source, unscored = { self.start }, self.start and {}, {}
  for _, id in ipairs(self.corpus:read((self.records:locate(index - 1)))) do
    if source and id >= UNSCORED then
      source[#source + 1] = id - UNSCORED
    else
      ids[#ids + 1] = id % UNSCORED
      unscored[#ids] = id >= UNSCORED or nil
    end
  end
  -- As in `transformers`, a pair that is cut keeps its end tokens. A text that is cut has not ended.
  local cut = shorten(ids, self.length + 1, source ~= nil)
  cut = source and shorten(source, self.length, true) or cut
  return { ids = ids, source = source, unscored = unscored, cut = cut }
end

---@return integer count of samples that the length limit cuts
function Examples:count_cut()
  local count = 0
  local long = self.corpus:longer_than(self.records, self.length)
  local function scan()
    for _, index in ipairs(long) do
      if self:sample(index).cut then count = count + 1 end
    end
    return { count = count }
  end
  if #long < 1e4 then return scan().count end
  local key = { self.corpus.key, self.records.starts, self.records.count, self.length }
  return require("luatrain.io.cache").entry("cuts", key, scan).count
end

return Examples
