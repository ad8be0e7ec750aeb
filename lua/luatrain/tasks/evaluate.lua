---Scores a model on a dataset, over all ranks.
local collate = require("luatrain.data.collate")
local core = require("luatrain._core")
local dist = require("luatrain.dist")

local check = require("luatrain.util.settings").checker("evaluate", "batch_size limit collate")

---@class luatrain.EvaluateOptions
---@field batch_size? integer 8 by default
---@field limit? integer scores only a fixed subset of so many samples
---@field collate? luatrain.Collate as a loader's

---A loss is a mean over tokens or over samples, and says which by the share that it reads first.
---@param made luatrain.Collated
---@return fun(): integer count of what the loss was a mean over
local function watch_shares(made)
  local count, parts = nil, made.parts
  for _, part in ipairs(parts) do
    local batch, meta, hidden = part.batch, getmetatable(part.batch), {}
    for _, name in ipairs((not meta or meta.unread) and collate.SHARES or {}) do
      hidden[name], batch[name] = batch[name], nil
    end
    ---@param name string
    local function share(_, name)
      if not hidden[name] then return meta and meta.__index(batch, name) end
      count = count or name:find("sample") and made.size or batch.count
      return hidden[name]
    end
    if next(hidden) then setmetatable(batch, { __index = share, unread = meta and meta.unread }) end
  end
  return function()
    return count or made.batch.count or made.size
  end
end

---@param model luatrain.LanguageModel
---@param dataset luatrain.Dataset
---@param how table
---@return number mean
---@return integer tokens
local function add_up(model, dataset, how)
  local total, terms, tokens, mark = 0, 0, 0, core.scope_open()
  for made in collate.in_order(dataset, how) do
    local counted = watch_shares(made)
    local loss = model:loss(made.batch):item()
    if counted() > 0 then total = total + loss * counted() end
    terms, tokens = terms + counted(), tokens + (made.batch.count or 0)
    core.scope_close(mark)
  end
  total, terms, tokens = dist.sum(total, terms, tokens)
  return total / terms, tokens
end

---The mean of `model:loss` over a dataset, without dropout. Every rank must call it.
---@param model luatrain.LanguageModel
---@param dataset luatrain.Dataset
---@param options? luatrain.EvaluateOptions
---@return table<string, number> metrics `val_loss`, and `val_tokens`, the count of scored tokens
local function evaluate(model, dataset, options)
  check(options)
  options = options or {}
  local how = { batch_size = options.batch_size or 8, limit = options.limit }
  how.collate = options.collate
  collate.check("evaluate", dataset, how)
  if type(model) ~= "table" or not (model._inferring and model.loss) then
    error("evaluate: expected a module with a method loss(batch)", 0)
  end
  local loss, tokens = dist.patiently(model._inferring, model, add_up, model, dataset, how)
  return { val_loss = loss, val_tokens = tokens > 0 and tokens or nil }
end

return evaluate
