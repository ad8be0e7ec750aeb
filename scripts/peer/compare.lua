-- Times luatrain and PyTorch in turns on the same threads, and prints a table of their ratios.
-- PyTorch is installed on first use, with micromamba.
local host = require("luatrain.host")
local json = require("luatrain.json")
local lt = require("luatrain")

local opt = lt.options({
  workloads = { "char,cot,t5,gpt2,gpt2-long", "between commas" },
  dtypes = { "f32,bf16", "between commas" },
  rounds = { 3, "turns that each side gets; the median counts", min = 1 },
  compile = { false, "also time torch.compile" },
  threads = lt.machine.options.threads,
})

local STEPS = { char = 100, cot = 7 } -- a turn takes a few seconds; the others get 3 steps
local PEER = host.root .. "/scripts/peer/"

---@param words string[]
---@return table figures
local function measure(words)
  for i, word in ipairs(words) do
    words[i] = "'" .. word:gsub("'", [['\'']]) .. "'"
  end
  local threads = opt.threads or lt.machine.status().threads
  local pipe = assert(io.popen(("OMP_NUM_THREADS=%d %s"):format(threads, table.concat(words, " "))))
  local line = pipe:read("*a"):match("{.*}")
  pipe:close()
  return json.decode(line or lt.fail("this printed no figures: %s", table.concat(words, " ")))
end

---@param turns table[]
---@param field string
---@return number
local function median(turns, field)
  local values = {}
  for i, figures in ipairs(turns) do
    values[i] = figures[field]
  end
  table.sort(values)
  return (values[math.ceil(#values / 2)] + values[math.floor(#values / 2) + 1]) / 2
end

---@param workload string
---@param dtype string
---@return string row
local function compare(workload, dtype)
  local sides, steps = { {}, {}, opt.compile and {} or nil }, tostring(STEPS[workload] or 3)
  for round = 1, opt.rounds do
    for i, turns in ipairs(sides) do
      local program, script = PEER .. "torch-python", PEER .. "peer_torch.py"
      local words = i == 1 and { host.executable, "bench", "--workload" } or { program, script }
      for _, word in ipairs({
        workload,
        "--dtype",
        dtype,
        "--steps",
        steps,
        i == 3 and "--compile" or nil,
      }) do
        words[#words + 1] = word
      end
      turns[round] = measure(words)
    end
  end
  local cells = { { "`" .. workload .. "`" }, { dtype }, {}, {}, {}, {} }
  for i, turns in ipairs(sides) do
    cells[3][i] = ("%.1f"):format(median(turns, "step_ms"))
    cells[4][i - 1] = ("%.2f"):format(median(turns, "step_ms") / median(sides[1], "step_ms"))
    cells[5][i] = ("%.0f"):format(median(turns, "peak_rss_mb"))
    cells[6][i] = ("%.2f"):format(median(turns, "first_step_s"))
  end
  for i, parts in ipairs(cells) do
    cells[i] = table.concat(parts, " / ")
  end
  return "| " .. table.concat(cells, " | ") .. " |"
end

local peers = opt.compile and "eager / compiled" or "eager"
local header = "| Workload | Type | step, ms: luatrain / %s | times as fast as %s "
  .. "| peak memory, MB | first step, s |"
print(header:format(peers, peers))
print(("| --- "):rep(6) .. "|")
for workload in opt.workloads:gmatch("[^,]+") do
  for dtype in opt.dtypes:gmatch("[^,]+") do
    print(compare(workload, dtype))
    io.stdout:flush()
  end
end
