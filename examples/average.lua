-- Trains a small GPT, and keeps a moving average of its weights beside it. The average is the
-- model that the run exports.
local lt = require("luatrain")

local opt = lt.options(lt.data.options, lt.optim.options, lt.Run.options, {
  "Average",
  decay = { 0.95, "the share of the average that a step keeps", min = 0, below = 1 },
}, { max_steps = 300, schedule = "constant" })
local run = lt.Run(opt)
local Model = opt.arch and lt.pretrained.arch(opt.arch) or require("luatrain.models.gpt2")
local source = run:source() -- the model of --model, if that is given
opt.data = opt.data or lt.data.built_in.source()
local train, val, tokenizer = lt.data.load(opt, { tokenizer = run:tokenizer(), model = source })
local loader = lt.data.Loader(train, opt)

---@return luatrain.LanguageModel
local function new_model()
  local small = { vocab_size = train.vocab_size, max_length = opt.seq_len, layers = 2, heads = 4 }
  small.d_model, small.dropout = 64, 0.1
  return lt.dist.parallel(source and source:model(opt, tokenizer) or Model(small), opt)
end

local model, average = new_model(), new_model()
local optimizer = lt.optim.new(model:parameters(), opt)
local schedule = lt.schedule(opt, run:length(loader), loader.steps_per_epoch)
local saved = { model = average, trained = model, optimizer = optimizer, loader = loader }
saved.tokenizer = tokenizer
run:resume(saved)

---@param share number of the model's weights in the new average
local function update_average(share)
  local weights = model:parameters()
  for i, mean in ipairs((average:parameters())) do
    mean:add_((weights[i] - mean) * share)
  end
end

---@param limit? integer samples
local function evaluate(limit)
  if not val then return end
  local how = { batch_size = opt.batch_size, limit = limit }
  run:log_eval(lt.evaluate(model, val, how))
  run:log_eval({ average_loss = lt.evaluate(average, val, how).val_loss })
end

for step, batches in run:steps(loader) do
  local loss, lr = 0, schedule(step)
  for i, batch in ipairs(batches) do
    local part = model:loss(batch, opt.label_smoothing)
    part:backward({ sync = i == #batches })
    loss = part:detach() + loss
  end
  local norm = optimizer:clip(opt.clip)
  optimizer:step(lr)
  lt.no_grad(update_average, math.max(1 - opt.decay, 1 / step)) -- at first, a plain mean
  run:log({ loss = loss, grad_norm = norm, lr = lr })
  if run:every(opt.eval_every) then evaluate(opt.eval_samples) end
  if run:every(opt.save_every) then run:save() end
end

evaluate()
run:finish()
