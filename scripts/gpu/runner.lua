---Runs the check's parts, each within its time, and writes the report as it goes.
local Job = require("scripts.gpu.job")
local fs = require("luatrain.io.fs")
local sys = require("luatrain._sys")
local utf8 = require("luatrain.util.utf8")

local MOST_LINES, LONGEST_LINE = 60, 400 -- of one command's output

---@class gpu.Part
---@field name string
---@field limit number seconds that it may take
---@field least number seconds that the parts before it must leave for it
---@field run fun(check: gpu.Runner)
---@field prepare? fun(check: gpu.Runner) starts its work in the background, before any part runs

---@class gpu.Runner
---@field opt table the command's options
---@field scratch string a folder that goes at the end
---@field env table<string, string|false> for luatrain
---@field deadline number of the present part
---@field emulated? boolean this and the next four are what the first parts found
---@field device? string
---@field gpus? integer
---@field modules table<string, boolean> those that Python has
---@field no_mpirun? string why mpirun cannot start
---@field private report file*
---@field private jobs gpu.Job[]
---@field private outcome { name: string, failed: boolean?, skipped: boolean?, [integer]: string }
local Runner = {}
Runner.__index = Runner

---@param opt table
---@param report file*
---@param scratch string
---@return gpu.Runner
function Runner.new(opt, report, scratch)
  local env = { LUATRAIN_CACHE = scratch .. "/cache", TMPDIR = scratch, HF_HUB_OFFLINE = "1" }
  local self = { opt = opt, report = report, scratch = scratch, env = env, jobs = {}, modules = {} }
  return setmetatable(self, Runner)
end

---@param format string
function Runner:say(format, ...)
  local line = format:format(...) .. "\n"
  for _, file in ipairs({ self.report, io.stdout }) do
    file:write(line)
    file:flush()
  end
end

---@param line string for the summary alone
function Runner:remember(line)
  table.insert(self.outcome, line)
end

---Says it now, and again in the summary.
---@param format string
function Runner:result(format, ...)
  self:say(format, ...)
  self:remember(format:format(...))
end

---@param format string
function Runner:fail(format, ...)
  self.outcome.failed = true
  self:result("FAILED: " .. format, ...)
end

---Names something that the part leaves out.
---@param format string
function Runner:omit(format, ...)
  self:result("skipped: " .. format, ...)
end

---The same, where that is the whole part.
---@param format string
function Runner:skip(format, ...)
  self.outcome.skipped = true
  self:omit(format, ...)
end

---Copies a command's output into the report, without the middle of a long one.
---@param text string
---@param most? integer lines
function Runner:quote(text, most)
  local lines, half = {}, (most or MOST_LINES) / 2
  for line in text:gsub("%s+$", ""):gsub(".$", "%0\n"):gmatch("(.-)\n") do
    lines[#lines + 1] = utf8.mend(line:sub(1, LONGEST_LINE)):gsub("[^%C\t]", "?")
  end
  for i, line in ipairs(lines) do
    if i <= half or i > #lines - half then
      self:say("%s", line == "" and "" or "    " .. line)
    elseif i == half + 1 then
      self:say("    (%d lines left out)", #lines - 2 * half)
    end
  end
end

---@param words string[]
---@param env? table<string, string|false> beyond the check's own
---@return gpu.Job
function Runner:start(words, env)
  local all = {}
  for _, settings in ipairs({ self.env, env }) do
    for name, value in pairs(settings) do
      all[name] = value
    end
  end
  local job = Job.start(words, all, fs.join(self.scratch, tostring(#self.jobs + 1)))
  table.insert(self.jobs, job)
  return job
end

---Starts one of the host's own programs, without the libraries that were found for luatrain.
---@param words string[]
---@return gpu.Job
function Runner:start_tool(words)
  local path = os.getenv("LUATRAIN_HOST_LIBRARY_PATH") or os.getenv("LD_LIBRARY_PATH") or ""
  return self:start(words, {
    LD_LIBRARY_PATH = path ~= "" and path,
    PYTHONUNBUFFERED = "1",
    PYTHONDONTWRITEBYTECODE = "1",
    TORCHINDUCTOR_COMPILE_THREADS = tostring(math.ceil(self.opt.jobs / 2)),
  })
end

---@param done fun(): any
---@param share? number of the part's remaining time; all by default
---@return boolean in_time
function Runner:await(done, share)
  local deadline = sys.now() + (self.deadline - sys.now()) * (share or 1)
  while not done() do
    if sys.now() > deadline or sys.signal() then return false end
    sys.sleep(0.05)
  end
  return true
end

---Waits for a job, and kills it if its time runs out.
---@param job gpu.Job
---@param share? number as for `await`
---@return gpu.Job job
function Runner:finish(job, share)
  self:await(function()
    return job:ended()
  end, share)
  job:stop()
  return job
end

---The same, with all other jobs paused, so that it can be timed.
---@param job gpu.Job
---@param share? number
---@return gpu.Job job
function Runner:finish_alone(job, share)
  local function pause_others(paused)
    for _, other in ipairs(self.jobs) do
      if other ~= job then other:pause(paused) end
    end
  end
  pause_others(true)
  self:finish(job, share)
  pause_others(false)
  return job
end

---Fails the part for a job that went wrong, and quotes it.
---@param what string
---@param job gpu.Job
function Runner:blame(what, job)
  self:quote(job:output())
  local how = job.status == 0 and "gave a wrong result"
    or job.status and "ended with status " .. job.status
  self:fail("%s %s", what, how or "ran out of time")
end

---@private
---@param part gpu.Part
---@param seconds number
function Runner:run_part(part, seconds)
  local start, earlier = sys.now(), #self.jobs
  self.deadline = start + seconds
  if not self.opt.chosen[part.name] then return self:skip("--parts leaves it out") end
  if sys.signal() then return self:fail("the check was interrupted") end
  local ok, problem = pcall(part.run, self)
  if not ok then self:fail("%s", tostring(problem)) end
  for i = earlier + 1, #self.jobs do
    self.jobs[i]:stop()
  end
end

---@param parts gpu.Part[]
---@param ending number when the last must be over
---@return table[] outcomes
function Runner:run(parts, ending)
  local outcomes = {}
  for i, part in ipairs(parts) do
    local start, left = sys.now(), ending - sys.now()
    for later = i + 1, #parts do
      left = left - (self.opt.chosen[parts[later].name] and parts[later].least or 0)
    end
    local seconds = math.max(math.min(part.limit, left), 0)
    self.outcome = { name = part.name }
    self:say("\n== %s, within %.0f s", part.name, seconds)
    self:run_part(part, seconds)
    outcomes[i], self.outcome.seconds = self.outcome, sys.now() - start
  end
  return outcomes
end

---@param outcomes table[]
---@return boolean passed
function Runner:summarize(outcomes)
  local counts = { passed = 0, FAILED = 0, skipped = 0 }
  for _, outcome in ipairs(outcomes) do
    local word = outcome.failed and "FAILED" or outcome.skipped and "skipped" or "passed"
    counts[word] = counts[word] + 1
    self:say("%-8s%s (%.0f s)", word, outcome.name, outcome.seconds)
    for _, line in ipairs(outcome) do
      self:say("          %s", line)
    end
  end
  self:say("%d parts passed, %d failed, %d skipped", counts.passed, counts.FAILED, counts.skipped)
  return counts.FAILED == 0
end

function Runner:close()
  for _, job in ipairs(self.jobs) do
    job:stop()
  end
  fs.remove_tree(self.scratch)
end

return Runner
