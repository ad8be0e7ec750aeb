---Scores a model on a dataset, over all ranks.
local core = require("luatrain._core")
local data = require("luatrain.data")
local dist = require("luatrain.dist")

---@class luatrain.EvaluateOptions
---@field batch_size integer
---@field limit? integer scores only a fixed subset of so many samples

---@param model luatrain.LanguageModel
---@param dataset luatrain.Dataset
---@param options luatrain.EvaluateOptions
---@return number total
---@return integer tokens
local function add_up(model, dataset, options)
  local total, tokens, mark = 0, 0, core.scope_open()
  for batch in data.batches(dataset, options.batch_size, options.limit) do
    total, tokens = total + model:loss(batch):item() * batch.count, tokens + batch.count
    core.scope_close(mark)
  end
  total, tokens = dist.sum(total, tokens)
  return total, tokens
end

---The mean loss of the scored tokens, without dropout. Every rank must call it.
---@param model luatrain.LanguageModel
---@param dataset luatrain.Dataset
---@param options luatrain.EvaluateOptions
---@return table<string, number> metrics `val_loss`, and `val_tokens`, their count
local function evaluate(model, dataset, options)
  local total, tokens = dist.patiently(model._inferring, model, add_up, model, dataset, options)
  return { val_loss = total / tokens, val_tokens = tokens }
end

return evaluate
