---A command in the background, with all that it starts. Nothing here waits on it, so it may hang.
local ffi = require("ffi")
local fs = require("luatrain.io.fs")
local json = require("luatrain.io.json")
local shell = require("luatrain.util.shell")
local sys = require("luatrain._sys")

ffi.cdef("int kill(int, int);")

local SIGKILL, SIGCONT, SIGSTOP = 9, 18, 19
local LONGEST_LIFE = 480 -- seconds, should the check itself be killed
local EXIT_SECONDS = 2 -- a killed process takes a moment to free the GPU's memory

---@class gpu.Job
---@field folder string its current folder, which also holds its output
---@field status? integer once it has ended by itself
---@field stopped? boolean
---@field private session integer
local Job = {}
Job.__index = Job

---@param path string
---@return string text empty if there is no such file
local function read(path)
  local file = io.open(path, "rb")
  if not file then return "" end
  local text = file:read("*a")
  file:close()
  return text or ""
end

---@param words string[]
---@param env table<string, string|false> false removes a variable
---@param folder string a new one
---@return gpu.Job
function Job.start(words, env, folder)
  local settings = { "env" }
  for name, value in pairs(env) do
    if value then table.insert(settings, name .. "=" .. value) end
    if not value then table.insert(settings, 2, "--unset=" .. name) end
  end
  fs.mkdirs(folder)
  local line = ("%s timeout -s KILL %d %s <>input >output 2>&1; echo $? >status"):format(
    shell.line(settings),
    LONGEST_LIFE,
    shell.line(words)
  )
  local _, session = shell.run(
    ("%s && mkfifo input && { %s >/dev/null 2>&1 & echo $!; }"):format(
      shell.line({ "cd", folder }),
      shell.line({ "setsid", "sh", "-c", line })
    )
  )
  local number = tonumber(session) or error("cannot start a command: " .. session, 0)
  return setmetatable({ folder = folder, session = number }, Job)
end

---Signals the living processes of its session, and their descendants.
---@private
---@param number integer
---@return integer count
function Job:signal(number)
  local processes, count = {}, 0
  for _, pid in ipairs(fs.list("/proc")) do
    local facts = pid:find("^%d+$") and read("/proc/" .. pid .. "/stat") or ""
    local name, parent, session = facts:match("%((.*)%) [^Z] (%d+) %d+ (%d+)")
    processes[pid] = name and { name = name, parent = parent, session = tonumber(session) }
  end
  for pid, process in pairs(processes) do
    local ancestor = process
    while ancestor and ancestor.session ~= self.session do
      ancestor = processes[ancestor.parent]
    end
    local is_timer = number == SIGSTOP and process.name == "timeout"
    if (ancestor or tonumber(pid) == self.session) and not is_timer then
      ffi.C.kill(tonumber(pid), number)
      count = count + 1
    end
  end
  return count
end

---@param paused boolean
function Job:pause(paused)
  if not self:ended() then self:signal(paused and SIGSTOP or SIGCONT) end
end

function Job:stop()
  if self.stopped then return end
  self.stopped = true
  local limit = sys.now() + EXIT_SECONDS
  while self:signal(SIGKILL) > 0 and sys.now() < limit do
    sys.sleep(0.02)
  end
end

---@return boolean
function Job:ended()
  if not self.stopped then
    self.status = tonumber(read(self.folder .. "/status"))
    if self.status then self:stop() end
  end
  return self.stopped == true
end

---Gives it a line of input.
function Job:release()
  local input = assert(io.open(self.folder .. "/input", "r+"))
  input:write("\n")
  input:close()
end

---@return string output with its errors, so far
function Job:output()
  return read(self.folder .. "/output")
end

---@return boolean ready whether a peer has said that it awaits `release`
function Job:ready()
  return ("\n" .. self:output()):find("\nready\n") ~= nil
end

---@param however_it_ended? boolean for a peer, whose way of exiting is not what is checked
---@return table? figures its JSON line, if it succeeded
function Job:figures(however_it_ended)
  local line = (self.status == 0 or however_it_ended)
    and ("\n" .. self:output()):match('\n({"[^\n]*})\n')
  return line and json.decode(line) or nil
end

return Job
