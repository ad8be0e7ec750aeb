-- A recipe for objects_spec.lua: pairs, a policy, a second trained module, a reference and averages.
local lt = require("luatrain")

local opt = lt.options(lt.optim.options, lt.Run.options, {
  batch_size = { 4, "pairs" },
  grad_accum = { 1, "batches" },
  teacher = { nil, "a second stored model", type = "string" },
  gives_reference = { true, "whether the run is given the reference" },
  dropout = { 0.2, "the policy's" },
  max_steps = 4,
  log_every = 1,
  lr = 0.01,
  adam_eps = 1e-4,
  dtype = "f32",
})
local run = lt.Run(opt)

local rows = {}
for i = 1, 5 do -- a step of 4, and then one of a single pair
  rows[i] = { chosen = { i, i + 1, i + 2, i % 2 }, rejected = { i, 9 - i, 1 } }
end
local function collate(pairs)
  local chosen, rejected = {}, {}
  for i, pair in ipairs(pairs) do
    chosen[i], rejected[i] = pair.chosen, pair.rejected
  end
  return { chosen = lt.data.batch(chosen), rejected = lt.data.batch(rejected) }
end
local sizes = { batch_size = opt.batch_size, grad_accum = opt.grad_accum, collate = collate }
local loader = lt.data.Loader(lt.data.list(rows), sizes)
local extra =
  lt.data.Loader(lt.data.list({ { 1, 2 }, { 3, 4, 5 }, { 6, 7 } }), { global_batch = 1 })

local function frozen(module)
  module:freeze()
  return lt.dist.parallel(module, { fsdp = opt.fsdp }):eval()
end
local reference = frozen(run:source():model())
local model = lt.dist.parallel(run:source():model(opt), opt)
local twin = lt.dist.parallel(run:source():model(opt), opt)
local average = frozen(run:source():model())
local teacher = opt.teacher and frozen(lt.pretrained.load(opt.teacher))
local groups = { { parameters = model:parameters() }, { parameters = twin:parameters() } }
local optimizer = lt.optim.new(groups, opt)
local total, notes = lt.zeros(1), { best = math.huge, counts = lt.tensor({ 2 ^ 24 + 1 }, "i64") }
run:resume({
  model = model,
  twin = twin,
  average = average,
  reference = opt.gives_reference and reference,
  teacher = teacher,
  optimizer = optimizer,
  loader = loader,
  extra = extra,
  total = total,
  notes = notes,
})

local probe = lt.data.batch({ { 1, 2, 3, 4 } })
local function score(module)
  return lt.no_grad(module.loss, module, probe):item()
end

for step, batches in run:steps(loader) do
  local loss = 0
  for _, batch in ipairs(batches) do
    local part = model:loss(batch.chosen) + twin:loss(batch.rejected)
    part:backward()
    loss = part:detach() + loss
  end
  optimizer:step()
  lt.no_grad(function()
    local from = model:parameters()
    for i, parameter in ipairs((average:parameters())) do
      parameter:mul_(0.5):add_(from[i] * 0.5)
    end
  end)
  total:add_(select(2, extra:next()))
  notes.counts:add_(2)
  notes.best, notes[step] = math.min(notes.best, step), lt.full({ 1 }, step):keep()
  run:log({
    loss = loss,
    reference = score(reference),
    average = score(average),
    total = total,
    notes = notes.counts:item() - 2 ^ 24 + notes.best + notes[1]:item() + #notes,
  })
end
run:finish()
