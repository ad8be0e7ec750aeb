---A run's figures, in metrics.jsonl and in TensorBoard's file. Only rank 0 has one of these.
local fs = require("luatrain.fs")
local json = require("luatrain.json")
local sys = require("luatrain._sys")
local tensorboard = require("luatrain.run.tensorboard")

---@class luatrain.Metrics
---@field private path string
---@field private events string
---@field private evaluated? integer the step of the latest evaluation line
local Metrics = {}
Metrics.__index = Metrics

---@private
---@param visit fun(figures: table, line: string)
function Metrics:each(visit)
  for line in (fs.kind(self.path) and fs.read(self.path) or ""):gmatch("([^\n]*)\n") do
    local ok, figures = pcall(json.decode, line)
    if ok and type(figures) == "table" and type(figures.step) == "number" then
      visit(figures, line)
    end
  end
end

---@private
---@param keeps fun(figures: table): boolean
function Metrics:filter(keeps)
  local lines = {}
  self.evaluated = nil
  self:each(function(figures, line)
    if keeps(figures) then
      lines[#lines + 1], self.evaluated =
        line .. "\n", figures.loss == nil and figures.step or self.evaluated
    end
  end)
  fs.write(self.path, table.concat(lines))
end

---Drops what an earlier start logged after `step`, as those steps will be done again.
---@param folder string
---@param step integer
---@return luatrain.Metrics
function Metrics.open(folder, step)
  local self = setmetatable({ path = fs.join(folder, "metrics.jsonl") }, Metrics)
  self:filter(function(figures)
    return step > 0 and figures.step <= step
  end)
  local files = 0 -- readers take the files in the order of their names
  for _, name in ipairs(fs.list(folder)) do
    files = files + (name:find("^events%.out%.tfevents%.") and 1 or 0)
  end
  self.events = fs.join(folder, ("events.out.tfevents.%d.%06d.luatrain"):format(os.time(), files))
  fs.append(self.events, tensorboard.start(step + 1))
  return self
end

---@param figures table<string, any> with `step`; an evaluation has no `loss`
function Metrics:add(figures)
  if figures.loss == nil then
    if self.evaluated == figures.step then
      self:filter(function(old)
        return old.loss ~= nil or old.step ~= figures.step
      end)
    end
    self.evaluated = figures.step
  end
  fs.append(self.path, json.encode(figures) .. "\n")
  fs.append(self.events, tensorboard.scalars(figures))
end

function Metrics:sync()
  sys.sync(self.path)
end

---@return number[] losses
---@return integer[] steps
function Metrics:losses()
  local losses, steps = {}, {}
  self:each(function(figures)
    if type(figures.loss) == "number" then
      losses[#losses + 1], steps[#steps + 1] = figures.loss, figures.step
    end
  end)
  return losses, steps
end

return Metrics
