---Foresees the memory that a run needs, and says what to change if that is too much.
local batch = require("luatrain.data.batch")
local core = require("luatrain._core")
local dist = require("luatrain.dist")
local errors = require("luatrain.util.errors")
local format = require("luatrain.util.format")
local fs = require("luatrain.io.fs")
local precision = require("luatrain.tensor.precision")
local sys = require("luatrain._sys")

local memory = {}

local PROBE_ROWS, PROGRAM_BYTES = 32, 50e6

---@class luatrain.Needs
---@field weights integer counts
---@field trained integer
---@field root integer of them, in no block
---@field block integer in the largest block
---@field blocks integer
---@field states integer the optimizer's values for each trained weight
---@field sample_bytes number that the backward pass needs of one long sample
---@field sample_rows integer
---@field vocabulary integer
---@field width integer

---@return number bytes that each rank on this host can have
local function available()
  local device, _, _, on_device = core.describe_device()
  if device ~= "cpu" then return tonumber(os.getenv("LUATRAIN_MEMORY") or "") or on_device end
  local ok, info = pcall(fs.read, "/proc/meminfo")
  local free = (ok and tonumber(info:match("MemAvailable:%s*(%d+)") or "") or math.huge) * 1024
  local _, limit = sys.cgroup_limits("/")
  local ranks = tonumber(os.getenv("OMPI_COMM_WORLD_LOCAL_SIZE") or "") or 1
  local own = core.memory().used + PROGRAM_BYTES
  return tonumber(os.getenv("LUATRAIN_MEMORY") or "") or math.min(free / ranks + own, limit / ranks)
end

---@param needs luatrain.Needs
---@param opt table
---@return number fixed bytes of weights, gradients and optimizer state
local function fixed_bytes(needs, opt)
  local copy, ranks = precision.get() == "bf16" and 2 or 0, dist.size
  local state = 4 * needs.trained * needs.states
  if opt.fsdp and ranks > 1 then
    return (4 * (needs.weights + needs.trained) + state) / ranks
      + (needs.root + 2 * needs.block) * (8 + copy)
  end
  return needs.weights * (4 + copy)
    + 4 * needs.trained
    + state / (opt.shard_optimizer and ranks or 1)
end

---@param needs luatrain.Needs
---@param opt table
---@param measured_with_recompute boolean
---@return number bytes of activations
local function batch_bytes(needs, opt, measured_with_recompute)
  local rows, held = opt.batch_size * needs.sample_rows, opt.batch_size * needs.sample_bytes
  local size = precision.get() == "bf16" and 2 or 4
  local one_block = rows * needs.width * 16 * size -- as a stock block saves
  if opt.recompute and not measured_with_recompute then
    held = rows * needs.width * 4 * (needs.blocks + 2)
  end
  if (opt.grad_accum or 1) == 1 and not (opt.fsdp and dist.size > 1) then
    held = math.max(0, held - 4 * math.max(0, needs.trained - needs.root)) -- in the gradients' room
  end
  local logits = math.min(
    require("luatrain.ops.loss").block_bytes((core.describe_device())),
    rows * needs.vocabulary * size
  )
  return held + math.max(logits, one_block * (opt.recompute and 1.5 or 0.5))
end

---@param needs luatrain.Needs
---@param opt table
---@param room number
---@return string[] cures
local function cures(needs, opt, room)
  local found = {}
  ---@param text string
  ---@param changes table
  local function try(text, changes)
    local changed = setmetatable(changes, { __index = opt })
    local bytes = PROGRAM_BYTES
      + fixed_bytes(needs, changed)
      + batch_bytes(needs, changed, opt.recompute)
    if bytes <= room then found[#found + 1] = ("%s (%s)"):format(text, format.bytes(bytes)) end
    return bytes <= room
  end
  if not opt.recompute then try("--recompute", { recompute = true }) end
  if not opt.fsdp and dist.size > 1 then try("--fsdp", { fsdp = true }) end
  for size = opt.batch_size - 1, 1, -1 do
    local text = ("--batch_size %d --grad_accum %d"):format(
      size,
      (opt.grad_accum or 1) * opt.batch_size / size
    )
    if opt.batch_size % size == 0 and try(text, { batch_size = size, grad_accum = 2 }) then
      break
    end
  end
  local all = ("--batch_size 1 --grad_accum %d --recompute"):format(
    (opt.grad_accum or 1) * opt.batch_size
  )
  if not found[1] then
    try(
      all .. (dist.size > 1 and " --fsdp" or ""),
      { batch_size = 1, grad_accum = 2, recompute = true, fsdp = true }
    )
  end
  return found
end

---@param model luatrain.LanguageModel
---@param opt table
---@return luatrain.Needs
local function count(model, opt)
  local needs =
    { weights = 0, trained = 0, root = 0, block = 0, blocks = 0, sample_bytes = 0, sample_rows = 0 }
  needs.states = opt.optimizer == "sgd" and ((opt.momentum or 0) > 0 and 1 or 0) or 2
  for _, unit in ipairs(model._layout.units) do
    needs.weights, needs.trained =
      needs.weights + unit.used, needs.trained + (unit.trained and unit.used or 0)
    if unit == model._layout.root then
      needs.root = unit.used
    else
      needs.block, needs.blocks = math.max(needs.block, unit.used), needs.blocks + 1
    end
  end
  needs.vocabulary, needs.width = unpack(core.shape((model:head())))
  return needs
end

---@param sample luatrain.Sample|table
---@return luatrain.Sample start of it
function memory.shortened(sample)
  local ids = sample.ids or sample
  local short = { ids = { unpack(ids, 1, math.min(#ids, PROBE_ROWS + 1)) } }
  short.source = sample.source
    and { unpack(sample.source, 1, math.min(#sample.source, PROBE_ROWS)) }
  return short
end

---Measures what a forward pass keeps, on the start of a sample.
---@param model luatrain.LanguageModel
---@param dataset luatrain.Dataset
---@param needs luatrain.Needs
local function probe(model, dataset, needs)
  local sample, tries = nil, math.min(dataset.size, 64)
  for i = 0, tries - 1 do
    local other = dataset:sample(math.floor(i * dataset.size / tries) + 1)
    local rows = #(other.ids or other) - 1 + #(other.source or {})
    sample, needs.sample_rows = sample or other, needs.sample_rows + rows / tries
  end
  local short = memory.shortened(sample)
  local rows = math.max(1, #short.ids - 1 + #(short.source or {}))
  for _ = 1, 2 do -- the first pass also brings in the weights
    collectgarbage()
    local mark, before = core.scope_open(), core.memory().used
    local loss = model:loss(batch({ short }))
    needs.sample_bytes = (core.memory().used - before) / rows * needs.sample_rows
    core.release(loss)
    core.scope_close(mark)
  end
  collectgarbage()
end

---Every rank calls it.
---@param model luatrain.LanguageModel
---@param dataset luatrain.Dataset
---@param opt table
---@return string forecast
function memory.check(model, dataset, opt)
  local needs, room = count(model, opt), math.min(unpack(dist.collect(available())))
  local fixed = fixed_bytes(needs, opt)
  if PROGRAM_BYTES + fixed <= room then probe(model, dataset, needs) end
  local held = batch_bytes(needs, opt, opt.recompute)
  local total = PROGRAM_BYTES + fixed + held
  if total <= room then
    local message =
      "memory: about %s a rank, with %s for weights and their training, and %s for a batch"
    return message:format(format.bytes(total), format.bytes(fixed), format.bytes(held))
  end
  local found = cures(needs, opt, room)
  return errors.user(
    "this run needs about %s a rank, but there is %s. %s",
    format.bytes(total),
    format.bytes(room),
    found[1] and "It would fit with " .. table.concat(found, ", or ") .. "."
      or "Use --fsdp on more hosts, --freeze, or a smaller model."
  )
end

return memory
