---What the watcher of a run sees: a bar and a curve on a terminal, and plain lines elsewhere.
local Progress = require("luatrain.util.progress")
local format = require("luatrain.util.format")
local log = require("luatrain.util.log")
local sorted_names = require("luatrain.util.sorted_names")

---@class luatrain.Display
---@field private bar luatrain.Progress
---@field private total integer
---@field private detail string
local Display = {}
Display.__index = Display

---@param total integer steps
---@param done integer
---@param plain boolean? lines even on a terminal
---@return luatrain.Display
function Display.new(total, done, plain)
  local bar = Progress.new(total, done)
  bar.visible = bar.visible and not plain
  return setmetatable({ bar = bar, total = total, detail = "" }, Display)
end

---@param step integer
function Display:tick(step)
  if self.bar:due() then
    self.bar:show(step, ("step %d/%d"):format(step, self.total), self.detail)
  end
end

---@param metrics table a training line of metrics.jsonl
function Display:training(metrics)
  local speed = format.count(metrics.tokens_per_s) .. " tokens/s"
  self.detail = ("loss %.4f  %s"):format(metrics.loss, speed)
  if self.bar.visible then return end
  local line = "step %d/%d  loss %.4f  lr %.2e  grad_norm %.3f  %s"
  log.note(
    line,
    metrics.step,
    self.total,
    metrics.loss,
    metrics.lr or (0 / 0),
    metrics.grad_norm or (0 / 0),
    speed
  )
end

---@param metrics table an evaluation line
function Display:evaluation(metrics)
  local parts = { ("step %d/%d"):format(metrics.step, self.total) }
  for _, name in ipairs(sorted_names(metrics)) do
    if name ~= "step" and name ~= "val_tokens" and type(metrics[name]) == "number" then
      table.insert(
        parts,
        name == "val_loss" and 2 or #parts + 1,
        ("%s %.4f"):format(name, metrics[name])
      )
    end
  end
  log.note("%s", table.concat(parts, "  "))
end

---@param record? luatrain.Metrics given at the end of the run
function Display:close(record)
  self.bar:clear()
  if not (record and self.bar.visible) then return end
  local losses, steps = record:losses()
  if #losses > 1 then
    log.note("training loss by step\n%s", require("luatrain.util.plot").curve(losses, steps))
  end
end

return Display
