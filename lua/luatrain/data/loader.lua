---Deals out each step's samples. Their order depends on the seed and the epoch alone, so every
---number of ranks and every split into batches sees the same steps.
local batch = require("luatrain.data.batch")
local dist = require("luatrain.dist")
local errors = require("luatrain.util.errors")
local permute = require("luatrain.data.permutation")
local random = require("luatrain.tensor.random")

---@class luatrain.Loader
---@field dataset luatrain.Dataset
---@field batch_size integer
---@field global_batch integer samples a step; an epoch's last step may have fewer
---@field steps_per_epoch integer
---@field epoch integer from 1: that of the latest step
---@field epoch_ended boolean whether that step was its epoch's last
---@field private shuffle boolean
---@field private taken integer samples of this epoch so far
local Loader = {}
Loader.__index = Loader

---@class luatrain.LoaderOptions
---@field batch_size integer
---@field grad_accum? integer
---@field shuffle? boolean true by default
---@field global_batch? integer in place of batch_size x grad_accum x ranks

---@param dataset luatrain.Dataset
---@param opt luatrain.LoaderOptions
---@return luatrain.Loader
function Loader.new(dataset, opt)
  if type(dataset) ~= "table" or not dataset.sample or not (dataset.size and dataset.size > 0) then
    error("Loader: expected a dataset, with a `size` above 0 and a `sample` method", 0)
  end
  local self = { dataset = dataset, batch_size = opt.batch_size, shuffle = opt.shuffle ~= false }
  self.global_batch = opt.global_batch or opt.batch_size * (opt.grad_accum or 1) * dist.size
  self.steps_per_epoch = math.ceil(dataset.size / self.global_batch)
  self.epoch, self.taken, self.epoch_ended = 1, 0, false
  return setmetatable(self, Loader)
end

---This rank's batches of `count` samples. Every rank gets as many, though one may be empty.
---@param dataset luatrain.Dataset
---@param count integer
---@param batch_size integer
---@param sample_at fun(place: integer): luatrain.Sample by its place among the `count`, from 0
---@return fun(): luatrain.Batch?
function Loader._deal(dataset, count, batch_size, sample_at)
  local first = math.floor(count * dist.rank / dist.size)
  local stop = math.floor(count * (dist.rank + 1) / dist.size)
  local rounds = math.ceil(math.ceil(count / dist.size) / batch_size)
  return function()
    if rounds == 0 then return nil end
    local samples, start = {}, first
    for place = start, math.min(start + batch_size, stop) - 1 do
      samples[#samples + 1] = sample_at(place)
    end
    rounds, first = rounds - 1, start + #samples
    return batch(samples, { first = start, sources = dataset.has_sources })
  end
end

---The next step's batches for this rank. Every rank must call it.
---@return luatrain.Batch[] batches whose weights add up to 1 over all ranks
---@return integer tokens rows of input on all ranks
function Loader:next()
  local dataset = self.dataset
  if self.taken >= dataset.size then
    self.epoch, self.taken = self.epoch + 1, 0
  end
  local count, key =
    math.min(self.global_batch, dataset.size - self.taken), random.key("order", self.epoch)
  ---@param place integer
  ---@return luatrain.Sample
  local function sample_at(place)
    if not self.shuffle then return dataset:sample(self.taken + place + 1) end
    return dataset:sample(permute(self.taken + place, dataset.size, key) + 1, key)
  end
  local batches, scored, tokens = {}, 0, 0
  for made in Loader._deal(dataset, count, self.batch_size, sample_at) do
    batches[#batches + 1], scored = made, scored + made.count
    tokens = tokens + made.sequences.rows + (made.source and made.source.sequences.rows or 0)
  end
  scored, tokens = dist.sum(scored, tokens)
  for _, made in ipairs(batches) do
    made.weight = made.count / math.max(scored, 1)
  end
  self.taken = self.taken + count
  self.epoch_ended = self.taken == dataset.size
  return batches, tokens
end

---@return luatrain.State
function Loader:state()
  local data = self.dataset.fingerprint or tostring(self.dataset.size)
  return {
    values = { epoch = self.epoch, taken = self.taken, ended = self.epoch_ended, data = data },
  }
end

---@param values { epoch: integer, taken: integer, ended: boolean, data: string }
function Loader:load_state(values)
  if values.data ~= self:state().values.data then
    errors.user(
      "--data is not what this run was trained on, or has changed since. "
        .. "To go on with other data, start a new run from this one with --model."
    )
  end
  self.epoch, self.taken, self.epoch_ended = values.epoch, values.taken, values.ended
end

return Loader
