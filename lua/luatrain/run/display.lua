---What the watcher of a run sees: a bar and a curve on a terminal, and plain lines elsewhere.
local Progress = require("luatrain.progress")
local format = require("luatrain.format")
local log = require("luatrain.log")
local sorted_names = require("luatrain.options.schema").sorted_names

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

---@param figures table a training line of metrics.jsonl
function Display:training(figures)
  local speed = format.count(figures.tokens_per_s) .. " tokens/s"
  self.detail = ("loss %.4f  %s"):format(figures.loss, speed)
  if self.bar.visible then return end
  local line = "step %d/%d  loss %.4f  lr %.2e  grad_norm %.3f  %s"
  log.note(
    line,
    figures.step,
    self.total,
    figures.loss,
    figures.lr or (0 / 0),
    figures.grad_norm or (0 / 0),
    speed
  )
end

---@param figures table an evaluation line
function Display:evaluation(figures)
  local parts = { ("step %d/%d"):format(figures.step, self.total) }
  for _, name in ipairs(sorted_names(figures)) do
    if name ~= "step" and name ~= "val_tokens" and type(figures[name]) == "number" then
      table.insert(
        parts,
        name == "val_loss" and 2 or #parts + 1,
        ("%s %.4f"):format(name, figures[name])
      )
    end
  end
  log.note("%s", table.concat(parts, "  "))
end

---@param metrics? luatrain.Metrics given at the end of the run
function Display:close(metrics)
  self.bar:clear()
  if not (metrics and self.bar.visible) then return end
  local losses, steps = metrics:losses()
  if #losses > 1 then
    log.note("training loss by step\n%s", require("luatrain.plot").curve(losses, steps))
  end
end

return Display
