---How a run notices, between two steps, that someone wants it to pause.
local code = require("luatrain.run.code")
local dist = require("luatrain.dist")
local fs = require("luatrain.fs")
local log = require("luatrain.log")
local native = require("luatrain._io")
local sys = require("luatrain._sys")
local wire = require("luatrain.live.wire")

local SIGINT, WATCH_EVERY = 2, 1
local TERMINAL, CLIENT, EDIT = 1, 2, 3

---@class luatrain.Door
---@field private run luatrain.Run
---@field private listener? luatrain.Socket
---@field private client? luatrain.Socket
---@field private closer? userdata closes the door when the program ends
---@field private watched number
---@field private edits string the state of the edited files when they were last tried
local Door = {}
Door.__index = Door

---@param run luatrain.Run
---@return luatrain.Door
function Door.open(run)
  local self = setmetatable({ run = run, watched = sys.now(), edits = "" }, Door)
  if dist.rank ~= 0 then return self end
  local listener, reason = native.listen(run.folder, wire.SOCKET)
  if not listener then log.warn("luatrain attach cannot reach %s: %s", run.folder, reason) end
  self.listener, self.closer = listener, newproxy(true)
  getmetatable(self.closer).__gc = function()
    self:close()
  end
  return self
end

function Door:close()
  if not self.listener then return end
  os.remove(fs.join(self.run.folder, wire.SOCKET))
  self.listener = nil
end

---@private
---@return boolean
function Door:sees_new_edit()
  if not self.run.opt.watch or sys.now() - self.watched < WATCH_EVERY then return false end
  local earlier, states = self.edits, {}
  for i, file in ipairs(code.edited()) do
    states[i] = file.hash
  end
  self.watched, self.edits = sys.now(), table.concat(states)
  return self.edits ~= earlier and states[1] ~= nil
end

---@return integer reason to pause, or 0; only rank 0 finds any
function Door:knock()
  if dist.rank ~= 0 then return 0 end
  if sys.signal() == SIGINT and require("luatrain.cli.repl").has_terminal() then
    sys.catch_signals(true)
    return TERMINAL
  end
  self.client = self.listener and self.listener:accept()
  return self.client and CLIENT or self:sees_new_edit() and EDIT or 0
end

---Pauses. Every rank calls it.
---@param reason integer from rank 0's `knock`
---@return integer? status with which the run is to save and exit
function Door:answer(reason)
  local pause = require("luatrain.live.pause").new(self.run)
  if reason == TERMINAL then pause:serve_terminal() end
  if reason == CLIENT then pause:serve_client(self.client) end
  if reason == EDIT then pause:serve_line("lt.reload()") end
  if pause:close() then return reason == TERMINAL and 128 + SIGINT or 0 end
  if reason ~= EDIT then log.note("going on from step %d", self.run.step + 1) end
end

return Door
