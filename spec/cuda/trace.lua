-- Counts what one step of the gpt2 recipe at 124M asks of a GPU, without running the kernels.
-- Run it on the emulator with EMULATOR_TRACE=1. Bytes are those of each kernel's tensors, once each.
local core = require("luatrain._core")
local ffi = require("ffi")
local fs = require("luatrain.fs")
local host = require("luatrain.host")
local json = require("luatrain.json")
local lt = require("luatrain")

ffi.cdef(
  "const struct { double launches, waits, allocations, product_flops; } *emulator_counts(void);"
)
package.loaded.emulator = ffi.load(os.getenv("LUATRAIN_GPU_MODULE")) -- or it would be unloaded
local counts = package.loaded.emulator.emulator_counts()
local totals = { product_bytes = 0, attention_bytes = 0, other_bytes = 0, attention_flops = 0 }
local SIZES = { f32 = 4, bf16 = 2, i64 = 8, i32 = 4, u8 = 1 }

local function bytes_of(values, seen)
  local bytes = 0
  for _, value in pairs(values) do
    if core.is_tensor(value) and not seen[value] then
      bytes = bytes + value:numel() * SIZES[value:dtype()]
    end
    if type(value) == "table" then bytes = bytes + bytes_of(value, seen) end
    seen[value] = true
  end
  return bytes
end

local KERNELS = "map reduce gather scatter_add matmul norm norm_backward dropout cross_entropy "
  .. "sum_squares adam attention attention_backward"
for name in KERNELS:gmatch("%S+") do
  local plain = core[name]
  core[name] = function(...)
    local arguments, results = { ... }, { plain(...) }
    local kind = name == "matmul" and "product_bytes"
      or name:find("^attention") and "attention_bytes"
      or "other_bytes"
    totals[kind] = totals[kind] + bytes_of({ arguments, results }, {})
    local rewritten = name == "adam" and arguments[1].weights:numel() * 12 -- in place, so twice
      or name == "cross_entropy" and bytes_of({ arguments[1] }, {})
      or name == "matmul"
        and arguments[3]
        and (arguments[3].bias or arguments[3].before)
        and 2 * bytes_of({ results[1] }, {})
    totals.other_bytes = totals.other_bytes + (rewritten or 0)
    if kind == "attention_bytes" then -- causal, so half of 2 products forwards, and of 7 backwards
      local work = arguments[1]:numel() * arguments[4].keys.longest
      totals.attention_flops = totals.attention_flops + work * (name == "attention" and 2 or 7)
    end
    return unpack(results)
  end
end

local function snapshot()
  local now = { launches = counts.launches, waits = counts.waits, allocations = counts.allocations }
  now.product_flops = counts.product_flops
  for name, total in pairs(totals) do
    now[name] = total
  end
  return now
end

local Run, before = getmetatable(lt.Run({ device = "cuda" })), nil
local log = Run.log
function Run:log(figures)
  log(self, figures)
  if self.step == 1 then before = snapshot() end
  if self.step < 2 then return end
  local step = snapshot()
  for name, value in pairs(before) do
    step[name] = step[name] - value
  end
  print(json.encode(step))
  os.exit(0)
end

fs.write("zeros.bin", ("\0"):rep(2 ^ 20))
for word in
  (
    "--data zeros.bin --vocab_size 50257 --val_fraction 0 --layers 12 --heads 12 --d_model 768"
    .. " --seq_len 1024 --batch_size 32 --dtype bf16"
  ):gmatch("%S+")
do
  table.insert(host.arguments, #host.arguments - #arg + 1, word) -- before those given, which win
end
dofile(host.root .. "/recipes/gpt2.lua")
