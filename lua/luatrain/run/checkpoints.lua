---Finds, checks and prunes a run's checkpoints. docs/formats.md describes them.
local File = require("luatrain.file")
local Store = require("luatrain.store")
local errors = require("luatrain.errors")
local fs = require("luatrain.fs")
local json = require("luatrain.json")
local log = require("luatrain.log")

local checkpoints = { FORMAT = 1, STATE = "state.json" }

---@class luatrain.CheckpointState
---@field format integer
---@field step integer
---@field recipe string
---@field files table<string, string> each other file's XXH3 hash
---@field objects table<string, { values: table?, files: string[] }>
---@field options table as they stood
---@field given table the flags' values, as last given
---@field code table<string, string>
---@field live_entries? integer how many lines of live.jsonl `options` takes in
---@field ranks integer
---@field global_batch? integer
---@field val_loss? number
---@field losses number[] the sum and the count of those since `mean_loss` was last called

---@alias luatrain.Checkpoint { step: integer, path: string, state: luatrain.CheckpointState? }

---@param run string a run's folder
---@param prefix? string a pattern for the start of their names
---@return luatrain.Checkpoint[] newest first
function checkpoints.list(run, prefix)
  local parent, found = fs.join(run, "checkpoints"), {}
  for _, name in ipairs(fs.kind(parent) == "directory" and fs.list(parent) or {}) do
    local step = tonumber(name:match("^" .. (prefix or "") .. "step%-(%d+)$"))
    if step then found[#found + 1] = { step = step, path = fs.join(parent, name) } end
  end
  table.sort(found, function(a, b)
    return a.step > b.step
  end)
  return found
end

---The state as text, which ends with a hash of itself.
---@param state luatrain.CheckpointState
---@return string
function checkpoints.encode(state)
  local text = json.encode(state, { indent = true }):sub(1, -3)
  return ('%s,\n  "checksum": "%014x"\n}\n'):format(text, require("luatrain._core").key(text))
end

---@param path string a checkpoint's folder
---@return luatrain.CheckpointState? state
---@return string? problem
local function read_state(path)
  local ok, text = pcall(fs.read, fs.join(path, checkpoints.STATE))
  if not ok then return nil, checkpoints.STATE .. " is missing" end
  local body, checksum = text:match('^(.*),\n  "checksum": "(%x+)"\n}\n$')
  local whole = body and ("%014x"):format(require("luatrain._core").key(body)) == checksum
  local valid, state = pcall(json.decode, text)
  local format = valid and type(state) == "table" and tonumber(state.format)
  if format and format > checkpoints.FORMAT then
    errors.user("%s has format %s, which needs a newer luatrain", path, format)
  end
  if not (whole and format and type(state.files) == "table" and type(state.objects) == "table") then
    return nil, checkpoints.STATE .. " is not as it was written"
  end
  return state
end

---@param path string a checkpoint's folder
---@return luatrain.CheckpointState? state nil if any file is not as it was written
---@return string? problem
function checkpoints.verify(path)
  local state, problem = read_state(path)
  if not state then return nil, problem end
  for name, hash in pairs(state.files) do
    local file = type(name) == "string" and not name:find("/") and fs.finder(path)(name)
    if not file then return nil, tostring(name) .. " is missing" end
    if File.hash(file) ~= hash then return nil, name .. " has the wrong checksum" end
  end
  return state
end

---@param run string
---@param up_to? integer the latest step to consider
---@return luatrain.Checkpoint? checkpoint nil if the run has none
function checkpoints.newest_whole(run, up_to)
  local any = false
  for _, checkpoint in ipairs(checkpoints.list(run)) do
    if checkpoint.step <= (up_to or math.huge) then
      local state, problem = checkpoints.verify(checkpoint.path)
      checkpoint.state, any = state, true
      if state then return checkpoint end
      log.warn("%s is damaged: %s. Trying the one before it.", checkpoint.path, problem)
    end
  end
  if any then
    errors.user(
      "every checkpoint in %s is damaged. Restore one, or give another --output_dir.",
      run
    )
  end
end

---@param run string
---@param epoch integer
---@return integer step of the checkpoint at that epoch's end; 0 if there is none
function checkpoints.epoch_end(run, epoch)
  for _, checkpoint in ipairs(checkpoints.list(run)) do
    local loader = (read_state(checkpoint.path) or { objects = {} }).objects.loader
    if loader and loader.values.epoch == epoch and loader.values.ended then
      return checkpoint.step
    end
  end
  return 0
end

---@param path string
---@param state luatrain.CheckpointState
---@param object string
---@return luatrain.TensorStore
function checkpoints.store(path, state, object)
  local saved, paths = state.objects[object], {}
  if type(saved) ~= "table" or type(saved.files) ~= "table" then
    errors.user("%s holds no %s, so the run cannot go on from it", path, object)
  end
  for i, name in ipairs(saved.files) do
    paths[i] = state.files[name] and fs.join(path, name) or errors.user("%s is damaged", path)
  end
  return Store.open(paths, path)
end

---Removes a checkpoint so that a crash leaves it whole or gone.
---@param path string
function checkpoints.remove(path)
  local parent, name = fs.split(path)
  local doomed = fs.join(parent, "." .. name .. ".partial")
  fs.remove_tree(doomed)
  fs.move(path, doomed)
  fs.remove_tree(doomed)
end

---Keeps the newest few, and the one with the least validation loss.
---@param run string
---@param keep integer 0 keeps all
function checkpoints.prune(run, keep)
  local all, best, least = checkpoints.list(run), nil, math.huge
  for _, checkpoint in ipairs(keep > 0 and all or {}) do
    local loss = tonumber((read_state(checkpoint.path) or {}).val_loss)
    if loss and loss < least then
      best, least = checkpoint, loss
    end
  end
  for i = keep > 0 and keep + 1 or math.huge, #all do
    if all[i] ~= best then checkpoints.remove(all[i].path) end
  end
end

---Keeps the newest few saves of the model alone.
---@param run string
---@param keep integer 0 keeps all
function checkpoints.prune_models(run, keep)
  for i, saved in ipairs(checkpoints.list(run, "model%-")) do
    if keep > 0 and i > keep then checkpoints.remove(saved.path) end
  end
end

---Clears what a crash left, and sets aside checkpoints past the step from which the run goes on.
---@param run string
---@param step integer
function checkpoints.tidy(run, step)
  local parent = fs.join(run, "checkpoints")
  for _, name in ipairs(fs.kind(parent) == "directory" and fs.list(parent) or {}) do
    if name:find("^%..*step%-%d+%.partial$") then fs.remove_tree(fs.join(parent, name)) end
  end
  for _, checkpoint in ipairs(checkpoints.list(run)) do
    if checkpoint.step > step then
      local aside = checkpoint.path .. ".unused"
      while fs.kind(aside) do
        aside = aside .. "+"
      end
      fs.move(checkpoint.path, aside)
      log.note("%s is now %s, and can be deleted", checkpoint.path, aside)
    end
  end
end

return checkpoints
