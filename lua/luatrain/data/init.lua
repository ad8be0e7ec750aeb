---Datasets, batches and the loader.
local data = {}

---@type luatrain.OptionGroup
data.options = {
  "Data",
  data = { nil, "a file, a folder or a pattern: text, tables or tokens", type = "string" },
  val_data = { nil, "validation data, in place of a held-out part", type = "string" },
  val_fraction = { 0.1, "the share held out; 0 for none", min = 0, below = 1, fixed = true },
  target_data = { nil, "a file of targets, whose lines match those of --data", type = "string" },
  val_target_data = { nil, "the same for --val_data", type = "string" },
  data_form = {
    "auto",
    "how to read text; lines makes each line a sample",
    choices = { "auto", "text", "lines", "pairs", "messages" },
    fixed = true,
  },
  text_field = { nil, "the field that holds the text, if not `text`", type = "string" },
  source_field = { nil, "the field that holds a pair's source", type = "string" },
  target_field = { nil, "the field that holds a pair's target", type = "string" },
  prefix = { "", "goes before each source", fixed = true },
  tokenizer = {
    nil,
    "byte, char, a folder, a file or a hub name; bpe or sentencepiece trains one. By default, "
      .. "the model's own, or byte",
    type = "string",
    fixed = true,
  },
  vocab_size = {
    nil,
    "of a new vocabulary or model",
    type = "integer",
    min = 1,
    max = 2 ^ 24,
    fixed = true,
  },
  seq_len = { 128, "tokens in a sample", min = 1, max = 2 ^ 24, fixed = true },
  separate_documents = { false, "keep attention within each document of a window" },
  batch_size = { 8, "samples that a rank takes at once", min = 1 },
  grad_accum = { 1, "batches that a rank adds up for a step", min = 1 },
  shuffle = { true, "a new order each epoch; otherwise, file order", fixed = true },
}

data.built_in = require("luatrain.data.built_in")
data.batch = require("luatrain.data.batch")

---Reads the data that the options name.
---@param opt table the options of `lt.data.options`
---@param how? luatrain.LoadOptions
---@return luatrain.Dataset train
---@return luatrain.Dataset? val nil if nothing is held out
---@return luatrain.Tokenizer? tokenizer nil for token files that came without one
function data.load(opt, how)
  return require("luatrain.data.load")(opt, how)
end

---@param dataset luatrain.Dataset
---@param opt luatrain.LoaderOptions
---@return luatrain.Loader
function data.Loader(dataset, opt)
  return require("luatrain.data.loader").new(dataset, opt)
end

---A dataset from a list of samples, or of lists of ids.
---@param samples (luatrain.Sample|integer[])[]
---@return luatrain.Dataset
function data.list(samples)
  return {
    size = #samples,
    has_sources = samples[1] and samples[1].source ~= nil,
    description = require("luatrain.util.format").some(#samples, "sample"),
    sample = function(_, index)
      return samples[index]
    end,
  }
end

---This rank's share of a dataset, in file order. Over all ranks, each sample comes once.
---@param dataset luatrain.Dataset
---@param batch_size integer
---@param limit? integer takes only so many samples, evenly spread
---@return fun(): luatrain.Batch?
function data.batches(dataset, batch_size, limit)
  local count = math.min(dataset.size, limit and limit > 0 and limit or math.huge)
  return require("luatrain.data.loader")._deal(dataset, count, batch_size, function(place)
    return dataset:sample(math.floor(place * (dataset.size / count)) + 1)
  end)
end

return data
