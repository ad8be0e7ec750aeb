-- Prints each workload's kernels: their share of a step, and how near they run to the limit that
-- binds them. The limits are measured just before and after each profile.
local host = require("luatrain.util.host")
local lt = require("luatrain")
local shell = require("luatrain.util.shell")

local opt = lt.options({
  workloads = { "char,cot,t5,gpt2,gpt2-long", "between commas" },
  dtypes = { "f32,bf16", "between commas" },
  least = { 1, "the smallest share of a step to show, in percent", type = "number", min = 0 },
  threads = lt.machine.options.threads,
})

local THREADS = opt.threads or lt.machine.status().threads
local measure_limits = dofile(host.root .. "/scripts/peer/limits.lua")(THREADS)
local PROFILE_ROW = "\n(%S[^\n]-)  +%d+ +[%d.]+ +([%d.]+)%% +([%d.]*) +([%d.]+)"
local TABLE_ROW = "| `%s` | %s | %s | %s%% | %s | %.0f%% |"

local function print_kernels(workload, dtype)
  local flags = { "--workload", workload, "--dtype", dtype, "--threads", tostring(THREADS) }
  local before = measure_limits()
  local ok, output =
    shell.run(shell.line({ host.executable, "bench", "--steps", "1", "--profile", unpack(flags) }))
  local after = measure_limits()
  local kernels = ok and output:match("\nkernel .*") or lt.fail("%s", output)
  local function fraction(rate, limit)
    return (tonumber(rate) or 0) * 2 / (before[limit] + after[limit])
  end
  for name, share, flops, bytes in kernels:gmatch(PROFILE_ROW) do
    if tonumber(share) >= opt.least then
      local arithmetic, memory = fraction(flops, dtype), fraction(bytes, "memory")
      local rate = arithmetic > memory and flops .. " GFLOP/s" or bytes .. " GB/s"
      print(
        TABLE_ROW:format(workload, dtype, name, share, rate, 100 * math.max(arithmetic, memory))
      )
    end
  end
  io.stdout:flush()
end

print("| Workload | Type | Kernel | of the step | rate | of the limit |")
print(("| --- "):rep(6) .. "|")
for workload in opt.workloads:gmatch("[^,]+") do
  for dtype in opt.dtypes:gmatch("[^,]+") do
    print_kernels(workload, dtype)
  end
end
