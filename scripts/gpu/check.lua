-- Checks luatrain on this machine's GPU within 8 minutes, and writes a report as it goes. With no
-- GPU, it checks the emulator at small sizes. PYTHON names a Python with PyTorch and transformers.
local host = require("luatrain.util.host")
package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(host.root, host.root, package.path)

local Runner = require("scripts.gpu.runner")
local losses = require("scripts.gpu.losses")
local lt = require("luatrain")
local machine = require("scripts.gpu.machine")
local shell = require("luatrain.util.shell")
local specs = require("scripts.gpu.specs")
local speed = require("scripts.gpu.speed")
local sys = require("luatrain._sys")
local training = require("scripts.gpu.training")

local SECONDS = 440 -- the rest of the 8 minutes is for starting and for killing what hangs
local EMULATOR_SLOWNESS = 2.5 -- multiplies the limits of the parts that do not wait for PyTorch

local given = lt.options({
  report = { "gpu-report.txt", "the file to write" },
  emulator = { false, "check the emulator, though there is a GPU" },
  parts = { nil, "only these parts after the first two, with commas between", type = "string" },
  data = { nil, "text for the last part, in place of luatrain's own source", type = "string" },
  shrink = { 1, "divides the batch sizes, which are for a GPU of 80 GB", min = 1 },
  seconds = { SECONDS, "for the whole check; each part's limit is scaled", min = 1, max = SECONDS },
})

---@return gpu.Part
local function part(name, limit, least, run, prepare)
  local scale = given.seconds / SECONDS
  return { name = name, limit = limit * scale, least = least * scale, run = run, prepare = prepare }
end

local FIRST = part("machine", 40, 0, machine.describe)
local PARTS = { -- the most telling first
  part("start", 70, 0, machine.start),
  part("specs", 120, 20, specs.run),
  part("gpt2-losses", 80, 25, losses("gpt2")),
  part("gpt2-speed", 150, 35, speed.beside_pytorch("gpt2-long")),
  part("profile", 30, 10, speed.profile),
  part("fast-paths", 60, 15, speed.fast_paths),
  part("llama-losses", 50, 15, losses("llama")),
  part("t5-losses", 50, 15, losses("t5")),
  part("sanitizer", 150, 20, specs.sanitize),
  part("t5-speed", 45, 10, speed.beside_pytorch("t5")),
  part("cot-speed", 30, 10, speed.beside_pytorch("cot")),
  part("training", 70, 35, training),
}

---@return table<string, boolean> chosen whether each part is to run
local function choose_parts()
  local chosen, names = { machine = true }, {}
  for i, own in ipairs(PARTS) do
    chosen[own.name], names[i] = i == 1 or not given.parts, own.name
  end
  for name in (given.parts or ""):gmatch("[^,]+") do
    if chosen[name] == nil then
      lt.fail("--parts names %s, which is not one of %s.", name, table.concat(names, ", "))
    end
    chosen[name] = true
  end
  return chosen
end

---@param flags string for mktemp
---@return string path
local function temporary(flags)
  local made, path = shell.run("mktemp -t " .. flags)
  if not made then lt.fail("%s", path) end
  return assert(sys.realpath((path:gsub("\n$", ""))))
end

---@return file* report
---@return string path
local function open_report()
  local file, problem = io.open(given.report, "w")
  if file then return file, given.report end
  if given.report ~= "gpu-report.txt" then lt.fail("cannot write %s", problem) end
  local path = temporary("gpu-report.XXXXXX.txt")
  lt.note("cannot write %s, so the report goes to %s", problem, path)
  return assert(io.open(path, "w")), path
end

local ending, python = sys.now() + given.seconds, os.getenv("PYTHON") or "python3"
local opt = {
  chosen = choose_parts(),
  emulator = given.emulator,
  shrink = given.shrink,
  jobs = math.max(2, math.min(lt.machine.status().threads, 12)),
  -- Commands run in folders of their own. A link to a Python must stay one, to keep its packages.
  python = python:find("^[^/].*/") and require("lfs").currentdir() .. "/" .. python or python,
  data = given.data and (sys.realpath(given.data) or lt.fail("--data: there is no %s", given.data)),
}
local report, path = open_report()
local check = Runner.new(opt, report, temporary("-d gpu-check.XXXXXX"))
sys.catch_signals(true)
check:say("gpu-check of luatrain %s, %s", host.version, os.date("!%F %T UTC"))

local first = check:run({ FIRST }, ending)[1]
for _, own in ipairs(PARTS) do
  if check.emulated and not own.prepare then own.limit = own.limit * EMULATOR_SLOWNESS end
  if own.prepare and opt.chosen[own.name] then own.prepare(check) end
end
local outcomes = check:run(PARTS, ending)

local device = check.emulated and "the EMULATOR, not a real GPU" or check.device or "no working GPU"
check:say("\n== summary of %s, on %s", path, device)
local passed = check:summarize({ first, unpack(outcomes) })
check:close()
os.exit(passed and 0 or 1)
