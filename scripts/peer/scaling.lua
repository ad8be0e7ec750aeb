-- Measures how time and memory change with the batch, the threads and the length, and how fast
-- decoding reads its weights. Give --model a GPT-2 124M.
local GPT2 = require("luatrain.models.gpt2")
local host = require("luatrain.util.host")
local lt = require("luatrain")

local opt =
  lt.options({ model = { "openai-community/gpt2", "to decode with" } }, lt.machine.options)
lt.note("%s", lt.machine.use(opt))

local function batch_of(samples, length)
  local list = {}
  for i = 1, samples do
    list[i] = (lt.rand(length + 1) * 256):to("i32"):totable()
  end
  return lt.data.batch(list)
end

local small = lt.dist.parallel(
  GPT2({ vocab_size = 256, max_length = 8192, layers = 4, heads = 8, d_model = 512 })
)
local gpt2 = lt.dist.parallel(
  GPT2({ vocab_size = 50257, max_length = 256, layers = 12, heads = 12, d_model = 768 })
)

local THREADS = lt.machine.status().threads

local function passes(model, samples, threads)
  lt.machine.use({ threads = threads })
  local batch, start = batch_of(samples, 256), lt.machine.clock()
  model:loss(batch):backward()
  return lt.machine.clock() - start
end

local function median(values)
  table.sort(values)
  return values[math.ceil(#values / 2)]
end

---@return number ratio of their time to that of 4 samples on all threads, just before and after
local function slowdown(model, samples, threads)
  local ratios = {}
  for i = 1, 9 do
    local before, time =
      lt.scope(passes, model, 4, THREADS), lt.scope(passes, model, samples, threads)
    ratios[i] = 2 * time / (before + lt.scope(passes, model, 4, THREADS))
  end
  return median(ratios)
end

print(("ten times the batch takes %.1f times as long"):format(slowdown(small, 40, THREADS)))
local gains = "%d threads are %.2f times as fast as one on gpt2, and %.2f on the small model"
print(gains:format(THREADS, slowdown(gpt2, 4, 1), slowdown(small, 4, 1)))

for _, length in ipairs({ 1024, 2048, 4096, 8192 }) do
  collectgarbage()
  lt.scope(function()
    local before = lt.machine.status().used
    local loss = small:loss(batch_of(1, length))
    print(("length %d keeps %.1f MB"):format(length, (lt.machine.status().used - before) / 1e6))
    loss:backward()
  end)
end

lt.machine.use({ threads = THREADS })
local measure_limits = dofile(host.root .. "/scripts/peer/limits.lua")(THREADS)
local decoder, rates, shares = lt.pretrained.load(opt.model), {}, {}
local bytes = (decoder:count() - decoder.wpe:count())
  * (lt.machine.status().dtype == "f32" and 4 or 2)
for i = 1, 15 do
  local memory, start = measure_limits().memory * 1e9, lt.machine.clock()
  local ids = lt.generate(decoder, { { 464 } }, { max_tokens = 64, temperature = 0 })[1]
  rates[i] = #ids / (lt.machine.clock() - start)
  shares[i] = 100 * rates[i] * bytes / memory
end
local format = "decoding gives %.0f tokens/s, and reads its weights at %.0f%% of the memory's rate"
print(format:format(median(rates), median(shares)))
