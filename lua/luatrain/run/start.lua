---How a run starts: which folder, which checkpoint, which options and which model.
local changes = require("luatrain.run.changes")
local checkpoints = require("luatrain.checkpoint")
local code = require("luatrain.io.code")
local core = require("luatrain._core")
local dist = require("luatrain.dist")
local errors = require("luatrain.util.errors")
local folder = require("luatrain.run.folder")
local format = require("luatrain.util.format")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local inherit = require("luatrain.run.inherit")
local json = require("luatrain.io.json")
local log = require("luatrain.util.log")
local machine = require("luatrain.kernel.machine")
local options = require("luatrain.options")
local random = require("luatrain.tensor.random")
local ranks = require("luatrain.run.ranks")
local run_files = require("luatrain.io.run_files")
local sorted_names = require("luatrain.util.sorted_names")

---@class luatrain.RunStart
---@field opt table
---@field folder string known from `resume` on
---@field step integer
---@field _first integer the step from which this start went on
---@field _recipe string
---@field _parent string where a new numbered folder would go
---@field _finished? integer the step at which the folder's run ended
---@field _flags table the values that were given
---@field _checkpoint? luatrain.Checkpoint
---@field _objects table<string, any>
---@field _code table<string, string>
---@field _machine string
---@field _lock? luatrain.NativeFile
---@field _source? luatrain.Pretrained
---@field _keeps_last boolean
---@field _live_entries integer lines in live.jsonl
local Start = {}

---@private
---@return { folder: string?, parent: string?, checkpoint: luatrain.Checkpoint?, finished: integer?, live: table[]? }
function Start:find()
  local opt, path = self.opt, self.opt.output_dir
  if not path and opt.resume then
    path = folder.newest(self._parent)
      or errors.user(
        "--resume: there is no run in runs/%s. Leave it out to start one.",
        self._recipe
      )
  end
  if path and opt.fresh and fs.kind(fs.join(path, "options.json")) then return { parent = path } end
  if not (path and fs.kind(path)) then return { folder = path } end
  self._lock = folder.claim(path)
  if opt.resume_epoch then opt.resume_step = checkpoints.epoch_end(path, opt.resume_epoch) end
  local checkpoint = run_files.newest_whole(path, opt.resume_step)
  if checkpoint and checkpoint.state.recipe ~= self._recipe then
    errors.user(
      "%s holds a run of %s, not of %s. Give another --output_dir.",
      path,
      checkpoint.state.recipe,
      self._recipe
    )
  end
  local goes_back = opt.resume_step ~= nil
  return {
    folder = path,
    checkpoint = checkpoint,
    live = changes.read(path),
    finished = not goes_back and run_files.finished(path) or nil,
  }
end

---@param opt table
function Start:_open(opt)
  self.opt, self._recipe = opt, host.recipe and host.recipe.name or "run"
  self._parent = fs.join("runs", self._recipe)
  self._flags, self._keeps_last = json.object({}), not opt.save_only_model
  for name in pairs(options.given(opt)) do
    self._flags[name] = opt[name]
  end
  for name, option in pairs(options.declared(opt)) do
    require("luatrain.options.trust").remember(option, opt[name])
  end
  if self._flags.epochs and not self._flags.max_steps then opt.max_steps = nil end
  local found = ranks.on_first(function()
    return self:find()
  end)
  self.folder, self._checkpoint, self._finished = found.folder, found.checkpoint, found.finished
  self.step = found.checkpoint and found.checkpoint.step or 0
  self._first, self._parent = self.step, found.parent or self._parent
  if (opt.resume_step or self.step) ~= self.step or (opt.resume_epoch and self.step == 0) then
    errors.user(
      "the run has no whole checkpoint of the %s that was asked for",
      opt.resume_epoch and "epoch" or "step"
    )
  end
  local live = found.live or {}
  if found.checkpoint then
    inherit(opt, self._flags, found.checkpoint, dist.size, not opt.resume_step and live or {})
  end
  opt.resume_step, self._live_entries = nil, #live
  if opt.lora and not opt.model then errors.user("--lora adapts a trained model: give --model") end
  self._machine = machine.use(opt)
  random.seed(opt.seed or 0)
end

---The model of --model, with the options made to fit it. A resumed run has its own copy.
---@return luatrain.Pretrained?
function Start:source()
  if not self.opt.model then return nil end
  if not self._source then
    local name = self._checkpoint and self._checkpoint.path or self.opt.model
    self._source = require("luatrain.pretrained").open(name)
    self._source:_amend(self.opt)
  end
  return self._source
end

---The tokenizer that the run must keep to: its checkpoint's, or else that of its model, unless an
---option names another.
---@return luatrain.Tokenizer?
function Start:tokenizer()
  if self._checkpoint then
    local files = require("luatrain.tokenizer.files")
    return files.load(files.gather(fs.finder(self._checkpoint.path)), self._checkpoint.path)
  end
  local source = self:source()
  if not source then return nil end
  local name, own = self.opt.tokenizer, source:tokenizer()
  if name == "char" or name == "bpe" or name == "sentencepiece" then -- a new one would mean other ids
    if own and own.kind ~= name then
      errors.user(
        "--tokenizer %s would not fit %s, which has its own. Leave the option out.",
        name,
        source.where
      )
    end
    return own
  end
  return not name and own or nil
end

---@param loader? luatrain.Loader
---@return integer steps in the whole run
function Start:length(loader)
  return self.opt.max_steps or (self.opt.epochs or 1) * (loader and loader.steps_per_epoch or 0)
end

---@private
function Start:load()
  local checkpoint = self._checkpoint --[[@as luatrain.Checkpoint]]
  local state = checkpoint.state --[[@as luatrain.CheckpointState]]
  local names = sorted_names(self._objects)
  for _, name in ipairs(names) do
    local object = self._objects[name]
    if object.load_state then
      local store = checkpoints.store(checkpoint.path, state, name)
      object:load_state(state.objects[name].values, store)
    end
  end
  for _, object in pairs(self._objects) do -- now, while the files are known to be whole
    for _, unit in ipairs(object._layout and object._layout.units or {}) do
      unit:give_values()
    end
  end
  log.note("resuming from %s", checkpoint.path)
  code.report_changes(state.code)
end

---@private
---@return string path
function Start:prepare_folder()
  local path, resolved = self.folder or folder.make_next(self._parent), options.resolved(self.opt)
  for _, name in ipairs({ "output_dir", "resume", "resume_epoch", "stop_after" }) do
    resolved[name] = resolved[name] ~= nil and json.null or nil -- as a config, it starts a new run
  end
  local text = json.encode(resolved, { indent = true }) .. "\n"
  if not self._lock then
    self._lock = folder.claim(path)
    if run_files.checkpoints(path)[1] then
      errors.user("another job has just used %s. Run the command again.", path)
    end
  end
  if not self._checkpoint then folder.prepare(path, text) end
  checkpoints.tidy(path, self.step)
  folder.set_finished(path, nil)
  fs.write(fs.join(path, "options.json"), text)
  local source = self._checkpoint and fs.join(path, "source", "from-step-" .. self.step)
    or fs.join(path, "source")
  code.record(source, self._code)
  return path
end

---@private
function Start:announce()
  local model, loader = self._objects.model, self._objects.loader
  log.note("%s: %s on %s", self.folder, format.some(dist.size, "rank"), self._machine)
  if model then
    log.note("model: %s, with %s weights", model._class_name, format.count(model:count()))
  end
  if not loader then return end
  local data = loader.dataset.description or format.some(loader.dataset.size, "sample")
  local epochs = self:length(loader) / loader.steps_per_epoch
  local steps = format.some(self:length(loader), "step")
  log.note(
    "data: %s; %s of %s make %.3g epochs",
    data,
    steps,
    format.some(loader.global_batch, "sample"),
    epochs
  )
end

---@param objects table<string, any>
function Start:_begin(objects)
  local model, loader = objects.model, objects.loader
  if dist.size > 1 and model and not model._layout then
    error("resume: on several ranks, pass the model through lt.dist.parallel first", 0)
  end
  self._objects, self._code = objects, code.files()
  if self._checkpoint then dist.patiently(self.load, self) end
  local finished = self._finished and self._finished >= self:length(loader)
  if finished and (self._checkpoint or self.opt.save_only_model) then
    log.note(
      "%s finished at step %d. Raise --max_steps or --epochs to go on.",
      self.folder,
      self._finished
    )
    errors.exit(0)
  end
  local facts =
    { data = loader and loader.dataset.fingerprint, ["model size"] = model and model:count() }
  for name, value in pairs(self.opt) do
    facts["--" .. name] = name ~= "threads"
        and name ~= "data"
        and name ~= "val_data"
        and tostring(value)
      or nil
  end
  facts["choice of --dtype"], facts["choice of --device"] =
    machine.status().dtype, (core.describe_device())
  dist.patiently(ranks.check_same, facts)
  local foreseeable = model and model._layout and model.head and loader and self.opt.batch_size
  local memory = require("luatrain.run.memory")
  local forecast = foreseeable and dist.patiently(memory.check, model, loader.dataset, self.opt)
  self.folder = ranks.on_first(function()
    return self:prepare_folder()
  end)
  ranks.check_folder(self.folder)
  self:announce()
  if objects.optimizer and objects.optimizer._allocate then objects.optimizer:_allocate() end
  if forecast then log.note("%s", forecast) end
end

return Start
