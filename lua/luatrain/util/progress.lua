---A progress bar at the bottom of a terminal. Elsewhere it shows nothing.
local format = require("luatrain.util.format")
local log = require("luatrain.util.log")
local sys = require("luatrain._sys")

---@class luatrain.Progress
---@field visible boolean
---@field private total number
---@field private first number how much was done at the start
---@field private started number
---@field private shown number
local Progress = {}
Progress.__index = Progress

local INTERVAL, WIDEST_BAR = 0.1, 30

---@param total number
---@param done? number
---@return luatrain.Progress
function Progress.new(total, done)
  local self = { total = total, first = done or 0, started = sys.now(), shown = 0 }
  self.visible = sys.columns(2) ~= nil and os.getenv("TERM") ~= "dumb"
  return setmetatable(self, Progress)
end

---@return boolean due whether it is time to draw it again
function Progress:due()
  return self.visible and sys.now() - self.shown >= INTERVAL
end

---@param done number
---@param before string ASCII text on its left
---@param after string and on its right
function Progress:show(done, before, after)
  self.shown = sys.now()
  if done > self.first then
    local left = (self.shown - self.started) / (done - self.first) * math.max(0, self.total - done)
    after = ("%s  %s left"):format(after, format.duration(left))
  end
  local columns = (sys.columns(2) or 80) - 1
  local width = math.min(WIDEST_BAR, columns - #before - #after - 2)
  if width < 5 then return log.status((before .. " " .. after):sub(1, columns)) end
  local filled = math.floor(width * math.min(1, done / self.total) + 0.5)
  log.status(("%s %s%s %s"):format(before, ("█"):rep(filled), ("░"):rep(width - filled), after))
end

function Progress:clear()
  if self.visible then log.status("") end
end

return Progress
