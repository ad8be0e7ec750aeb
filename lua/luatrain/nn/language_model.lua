---The base of models that predict tokens. A model defines two methods:
---  forward(tokens, sequences), which gives a state for each row, and
---  head(), which gives the weight, and perhaps the bias, that turn a state into logits.
---An encoder-decoder also has encode(tokens, sequences), and its forward takes that result and
---those sequences as well.
local Module = require("luatrain.nn.module")
local index = require("luatrain.ops.index")
local linear = require("luatrain.ops.linear")
local loss = require("luatrain.ops.loss")
local scope = require("luatrain.scope")

---@class luatrain.LanguageModel: luatrain.Module
---@field config table holds at least `vocab_size` and `max_length`
---@field cacheable? boolean whether rows meet only in lt.attention, so that a cache is exact
---@field head fun(self: luatrain.LanguageModel): Tensor, Tensor?
---@field encode? fun(self: luatrain.LanguageModel, tokens: Tensor, rows: luatrain.Packing): Tensor
---@overload fun(...: any): Tensor
local LanguageModel = Module.class("LanguageModel")

---The states of a batch's scored rows.
---@param batch luatrain.Batch
---@return Tensor
function LanguageModel:states(batch)
  local source = batch.source
  local encoded = source and self:encode(source.tokens, source.sequences)
  local states = self(batch.tokens, batch.sequences, encoded, source and source.sequences)
  return batch.scored and index.embedding(states, batch.scored) or states
end

---@param states Tensor
---@return Tensor logits
function LanguageModel:logits(states)
  return linear(states, self:head())
end

---The batch's share of its step's mean loss, so that the shares add up.
---@param batch luatrain.Batch
---@param smoothing? number
---@return Tensor
function LanguageModel:loss(batch, smoothing)
  return scope(function()
    local weight, bias = self:head()
    local options = { smoothing = smoothing, scale = batch.weight / math.max(batch.count, 1) }
    return loss.linear_cross_entropy(self:states(batch), weight, bias, batch.targets, options)
  end)
end

return LanguageModel
