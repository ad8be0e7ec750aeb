---A training run: its folder, its steps, its metrics and its checkpoints. The loop stays in the
---recipe. Every rank calls every method.
local Display = require("luatrain.run.display")
local Metrics = require("luatrain.run.metrics")
local Saver = require("luatrain.checkpoint.saver")
local checkpoints = require("luatrain.checkpoint")
local core = require("luatrain._core")
local dist = require("luatrain.dist")
local errors = require("luatrain.util.errors")
local folder = require("luatrain.run.folder")
local fs = require("luatrain.io.fs")
local log = require("luatrain.util.log")
local options = require("luatrain.options")
local random = require("luatrain.tensor.random")
local sys = require("luatrain._sys")

---@class luatrain.Run: luatrain.RunStart
---@field step integer the latest, from 1
---@field package _total integer
---@field package _metrics? luatrain.Metrics
---@field package _display luatrain.Display
---@field package _saver? luatrain.Saver the save that is waiting for the disk
---@field package _control luatrain.Control
---@field _paused? boolean
---@field _saved integer the step of the latest save
---@field package _saved_sound boolean whether that step was finite, so that older saves may go
---@field package _val_loss? { step: integer, value: number }
---@field package _losses number[] this rank's sum, and the count of steps
---@field package _skipped integer the latest steps in a row that were not finite
---@field package _unread table[] metrics that are still on the device
---@field package _tokens integer since the last line
---@field package _seconds number
---@field package _started number
local Run = setmetatable({}, { __index = require("luatrain.run.start") })
Run.__index = Run

---@class luatrain.RunClass
---@field options luatrain.OptionGroup
---@field _methods table
---@field _live { on_resume: fun(run: luatrain.Run), open_control: fun(run: luatrain.Run): luatrain.Control }
---set by luatrain.live
---@overload fun(opt: table): luatrain.Run
local class = setmetatable({ options = require("luatrain.run.options"), _methods = Run }, {
  __call = function(_, opt)
    local self = setmetatable({}, Run)
    self:_open(opt)
    return self
  end,
})

local MOST_SKIPPED, MOST_UNREAD = 10, 50

---Loads the objects from the checkpoint, if there is one, and opens the run's folder.
---@param objects table<string, any> `model`, `optimizer`, `loader`, `tokenizer`, and any other with
---`state` and `load_state`; each checkpoint holds them
function Run:resume(objects)
  self:_begin(objects)
  local state = self._checkpoint and self._checkpoint.state
  self._total, self._saved, self._skipped = self:length(objects.loader), self.step, 0
  self._losses = state and { dist.rank == 0 and state.losses[1] or 0, state.losses[2] } or { 0, 0 }
  self._metrics = dist.rank == 0 and Metrics.open(self.folder, self.step) or nil
  self._display = Display.new(self._total, self.step, self.opt.progress == false)
  self._tokens, self._seconds, self._unread = 0, 0, {}
  class._live.on_resume(self)
end

---@package
function Run:_commit()
  local saver = self._saver
  if not saver then return end
  self._saver = nil
  dist.patiently(saver.commit, saver, function()
    self._metrics:sync()
  end)
  if dist.rank == 0 and self._saved_sound then
    dist.patiently(checkpoints.prune, self.folder, self.opt.keep or 0)
  end
end

---With these files, a checkpoint serves as --model.
---@param objects table<string, any>
---@param draft string the checkpoint's folder
local function describe_model(objects, draft)
  if not (objects.model and objects.model.config) then return end
  local export = require("luatrain.pretrained.export")
  local config = export.describe(objects.model, objects.tokenizer, "f32")
  config.luatrain_lora = objects.model._lora -- a checkpoint holds its adapters apart
  export.write_description(draft, config, objects.tokenizer)
end

---@package
function Run:_write()
  if self._saved == self.step then return end
  self:_commit()
  local loader, judged = self._objects.loader, self._val_loss
  self._saved, self._saved_sound = self.step, self._skipped == 0
  self._saver = dist.patiently(
    Saver.start,
    self.folder,
    {
      step = self.step,
      recipe = self._recipe,
      options = options.resolved(self.opt),
      given = self._flags,
      code = self._code,
      live_entries = self._live_entries,
      ranks = dist.size,
      global_batch = loader and loader.global_batch,
      val_loss = judged and judged.step == self.step and judged.value or nil,
      losses = { dist.sum(self._losses[1]), self._losses[2] },
    },
    self._objects,
    function(draft)
      describe_model(self._objects, draft)
    end
  )
end

---Starts a checkpoint. It gets its name once the disk has it, a few steps later or at `finish`.
function Run:save()
  self:_read_metrics()
  if self._skipped > 0 then
    return log.warn("no checkpoint at step %d, as that step was not finite", self.step)
  end
  self:_write()
  if not self._paused then return end
  self:_commit()
  log.note("saved %s", self:path(("checkpoints/step-%d"):format(self.step)))
end

---Acts on what any rank was asked to do, between two steps.
---@package
function Run:_confer()
  local request, signal = self._control:request(), sys.signal()
  local syncing = self._saver and not self._saver:is_synced()
  local reason, signals, unsynced = dist.sum(request, signal and 1 or 0, syncing and 1 or 0)
  if unsynced == 0 or reason > 0 then self:_commit() end
  local status = self.step == self.opt.stop_after and self.step > self._first and 0 or nil
  if reason + signals == 0 and not status then return end
  self:_read_metrics()
  self._display:close()
  if signals > 0 then status = 128 + math.max(unpack(dist.collect(signal or 0))) end
  status = status or self._control:pause(reason)
  if not status then return self:_confer() end -- a signal may have ended the pause
  if self._skipped <= 1 then self:_write() end
  self:_commit()
  local again = self.opt.output_dir and "Run the command again" or "Add --resume"
  log.note("stopped after step %d, saved in %s. %s to go on.", self.step, self.folder, again)
  errors.exit(status)
end

---The steps that are left. Tensors made in one are released when the next starts.
---Between two steps, Ctrl-C or `luatrain attach` pauses, and a signal or --stop_after saves and exits.
---@param loader luatrain.Loader
---@return fun(): integer?, any steps their numbers, and this rank's batches
function Run:steps(loader)
  if not self._display then error("steps: call run:resume({ model = ..., ... }) first", 0) end
  local mark = core.scope_open()
  sys.catch_signals(true)
  self._control = class._live.open_control(self)
  local end_probes, start_probes = require("luatrain.probe.steps")(self)
  return function()
    core.scope_close(mark)
    local all_done = self.step >= self:length(loader)
    end_probes(all_done)
    if self._skipped >= MOST_SKIPPED or (all_done and self._skipped > 1) then
      self._display:close()
      self:_commit()
      local message = "the loss or the gradient was not finite for %d steps in a row, up to step %d. "
        .. "The checkpoints are from before that. Lower --lr, or check the data."
      errors.fatal(message, self._skipped, self.step)
    end
    if all_done then
      self._display:close(self._metrics)
      if self._keeps_last then self:_write() end
      self:_commit()
      local signals = dist.sum(sys.signal() and 1 or 0)
      if signals > 0 then self:_confer() end
      self._control:close()
      return sys.catch_signals(false) -- the weights are safe, so a signal may end the rest at once
    end
    self:_confer()
    mark = core.scope_open()
    self.step, self._started = self.step + 1, sys.now()
    random.set_step(self.step, dist.rank)
    start_probes(self._total)
    local batches, tokens = loader:next()
    self._tokens = self._tokens + tokens
    return self.step, batches
  end
end

---Whether this step is one of every `interval`. The last is not, as the run's end has its own.
---@param interval? integer 0 or nil for never
---@return boolean
function Run:every(interval)
  return (interval or 0) > 0 and self.step % interval == 0 and self.step < self._total
end

---Reads the metrics of the steps since the last time, which waits for the device.
---@package
function Run:_read_metrics()
  for _, line in ipairs(self._unread) do
    for name, value in pairs(line) do
      if core.is_tensor(value) then
        line[name] = value:item()
        core.release(value)
      end
    end
    local finite = math.abs(line.grad_norm or 0) < math.huge
    self._skipped = finite and 0 or self._skipped + 1
    if finite then
      self._losses = { self._losses[1] + (line.loss or 0), self._losses[2] + 1 }
    else
      log.warn(
        "step %d: the loss or the gradient is not finite, so the update was skipped",
        line.step
      )
    end
  end
  self._unread = {}
end

---Takes a step's metrics. Call it at every step: it writes a line every --log_every.
---@param metrics table<string, number|Tensor> `loss` is this rank's share, and the others are whole
function Run:log(metrics)
  local line = {} ---@type table<string, any>
  line.step = self.step
  for name, value in pairs(metrics) do
    line[name] = core.is_tensor(value) and core.keep(core.alias(value --[[@as Tensor]])) or value
  end
  table.insert(self._unread, line)
  local writes = self.step % (self.opt.log_every or 1) == 0
    or self.step == 1
    or self.step == self._total
  if writes or #self._unread >= MOST_UNREAD or core.describe_device() == "cpu" then
    self:_read_metrics()
  end
  self._seconds, self._started = self._seconds + sys.now() - self._started, sys.now()
  if writes then
    line.loss, line.tokens_per_s =
      dist.sum(line.loss or (0 / 0)), math.ceil(self._tokens / self._seconds)
    self._tokens, self._seconds = 0, 0
    if self._metrics then self._metrics:add(line) end
    self._display:training(line)
  end
  self._display:tick(self.step)
end

---The mean of the steps' losses since the last call, such as an epoch's.
---@return number
function Run:mean_loss()
  self:_read_metrics()
  local mean = dist.sum(self._losses[1]) / self._losses[2]
  self._losses = { 0, 0 }
  return mean
end

---Records an evaluation at this step.
---@param metrics table<string, number>
function Run:log_eval(metrics)
  local line = { step = self.step }
  for name, value in pairs(metrics) do
    line[name] = value
  end
  self._val_loss = metrics.val_loss and { step = self.step, value = metrics.val_loss }
  if self._metrics then self._metrics:add(line) end
  self._display:evaluation(line)
end

---Prints a result once, on standard output.
---@param text string
function Run:print(text)
  if dist.rank ~= 0 then return end
  if log.sink then return log.sink(text .. "\n") end
  log.status("")
  io.stdout:write(text, "\n")
  io.stdout:flush()
end

---@param name string
---@return string path within the run's folder
function Run:path(name)
  return fs.join(self.folder, name)
end

---Adds a line to a file, once.
---@param path string
---@param line string
function Run:append(path, line)
  if dist.rank == 0 then fs.append(path, line .. "\n") end
end

---Saves the model alone, as checkpoints/model-step-N. A run cannot go on from that.
---@param how? luatrain.SaveOptions
function Run:save_model(how)
  self:_read_metrics()
  if self._skipped > 0 then return self:save() end -- which says why it does not
  local path = self:path(("checkpoints/model-step-%d"):format(self.step))
  require("luatrain.pretrained").save(self._objects.model, self._objects.tokenizer, path, how)
  if dist.rank == (how and how.rank or 0) then
    checkpoints.prune_models(self.folder, self.opt.keep or 0)
  end
end

---Writes model/, and marks the run as finished.
---@param how? luatrain.SaveOptions
function Run:finish(how)
  self:_commit()
  local model = self._objects.model
  if model and model.config then
    require("luatrain.pretrained").save(model, self._objects.tokenizer, self:path("model"), how)
  end
  dist.patiently(dist.barrier)
  if dist.rank == 0 then folder.set_finished(self.folder, self.step) end
  log.note("finished at step %d; the results are in %s", self.step, self.folder)
end

return class
