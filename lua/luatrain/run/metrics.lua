---A run's values, in metrics.jsonl and in TensorBoard's file. Only rank 0 has one of these.
local fs = require("luatrain.io.fs")
local json = require("luatrain.io.json")
local sys = require("luatrain._sys")
local tensorboard = require("luatrain.run.tensorboard")

---@class luatrain.Metrics
---@field private path string
---@field private events string
---@field private evaluated? integer the step of the latest evaluation line
local Metrics = {}
Metrics.__index = Metrics

---@private
---@param visit fun(values: table, line: string)
function Metrics:each(visit)
  for line in (fs.kind(self.path) and fs.read(self.path) or ""):gmatch("([^\n]*)\n") do
    local ok, values = pcall(json.decode, line)
    if ok and type(values) == "table" and type(values.step) == "number" then visit(values, line) end
  end
end

---@private
---@param keeps fun(values: table): boolean
function Metrics:filter(keeps)
  local lines = {}
  self.evaluated = nil
  self:each(function(values, line)
    if keeps(values) then
      lines[#lines + 1], self.evaluated =
        line .. "\n", values.loss == nil and values.step or self.evaluated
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
  self:filter(function(values)
    return step > 0 and values.step <= step
  end)
  local files = 0 -- readers take the files in the order of their names
  for _, name in ipairs(fs.list(folder)) do
    files = files + (name:find("^events%.out%.tfevents%.") and 1 or 0)
  end
  self.events = fs.join(folder, ("events.out.tfevents.%d.%06d.luatrain"):format(os.time(), files))
  fs.append(self.events, tensorboard.start(step + 1))
  return self
end

---@param values table<string, any> with `step`; an evaluation has no `loss`
function Metrics:add(values)
  if values.loss == nil then
    if self.evaluated == values.step then
      self:filter(function(old)
        return old.loss ~= nil or old.step ~= values.step
      end)
    end
    self.evaluated = values.step
  end
  fs.append(self.path, json.encode(values) .. "\n")
  fs.append(self.events, tensorboard.scalars(values))
end

function Metrics:sync()
  sys.sync(self.path)
end

---@return number[] losses
---@return integer[] steps
function Metrics:losses()
  local losses, steps = {}, {}
  self:each(function(values)
    if type(values.loss) == "number" then
      losses[#losses + 1], steps[#steps + 1] = values.loss, values.step
    end
  end)
  return losses, steps
end

return Metrics
