---The base of models that predict tokens. A model defines two methods:
---  forward(tokens, sequences), which gives a state for each row, and
---  head(), which gives the weight, and perhaps the bias, that turn a state into logits.
---An encoder-decoder also has encode(tokens, sequences), and its forward takes that result and
---those sequences as well.
local Module = require("luatrain.nn.module")
local core = require("luatrain._core")
local index = require("luatrain.ops.index")
local loss = require("luatrain.ops.loss")
local operand = require("luatrain.ops.operand")
local precision = require("luatrain.tensor.precision")
local scope = require("luatrain.tensor.scope")

---@class luatrain.LanguageModel: luatrain.Module
---@field config table holds at least `vocab_size` and `max_length`
---@field cacheable? boolean whether rows meet only in lt.attention, so that a cache is exact
---@field head fun(self: luatrain.LanguageModel): Tensor, Tensor?
---@field encode? fun(self: luatrain.LanguageModel, tokens: Tensor, rows: luatrain.Packing): Tensor
---@overload fun(...: any): Tensor
local LanguageModel = Module._class("LanguageModel")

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
---@return Tensor logits in f32, as bf16 would make ties. They have no gradient: `loss` has that.
function LanguageModel:logits(states)
  local weight, bias = self:_head()
  local dtype, rows = precision.get(), operand.rows(states)
  local out = core.empty({ core.size(rows, 1), core.size(weight, 1) }, "f32", core.device(rows))
  local factor = operand.flip(operand.as(weight, dtype))
  return (core.matmul(operand.as(rows, dtype), factor, { out = out, bias = bias }))
end

---The batch's share of its step's mean loss, so that the shares add up.
---@param batch luatrain.Batch
---@param smoothing? number
---@return Tensor
function LanguageModel:loss(batch, smoothing)
  return scope(function()
    local weight, bias = self:_head()
    local options = { smoothing = smoothing, scale = batch.weight / math.max(batch.count, 1) }
    return loss.linear_cross_entropy(self:states(batch), weight, bias, batch.targets, options)
  end)
end

return LanguageModel
