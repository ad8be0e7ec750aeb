---Finds the files of a model folder, a run, a checkpoint or a hub name.
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local run_files = require("luatrain.io.run_files")

---@param folder string
---@return string folder a run's latest weights, or else the folder itself
local function within_run(folder)
  if fs.kind(fs.join(folder, "config.json")) then return folder end
  local exported = fs.join(folder, "model")
  local newest = run_files.checkpoints(folder)[1]
  local behind = newest and newest.step > (run_files.finished(folder) or -1)
  if fs.kind(exported) == "directory" and not behind then return exported end
  if newest then return assert(run_files.newest_whole(folder)).path end
  if fs.kind(fs.join(folder, "options.json")) then
    errors.user("the run in %s has not saved a checkpoint or a model yet", folder)
  end
  return folder
end

---@param name string
---@param what string "model" or "tokenizer", for messages
---@return fun(file: string): string? find gives a file's path, after downloading it if need be
---@return string where
---@return fun(file: string): any has tells whether there is such a file, and downloads nothing
local function locate(name, what)
  local kind = fs.kind(name)
  if kind == "directory" then
    local folder = within_run(name)
    return fs.finder(folder), folder, fs.finder(folder)
  elseif kind then
    if name:find("%.pth?$") or name:find("%.bin$") or name:find("%.ckpt$") then
      require("luatrain.io.safetensors").refuse_pickle(name)
    end
    errors.user(
      "%s is a file. Give the folder that holds the %s, with its config.json.",
      name,
      what
    )
  end
  local Repository = require("luatrain.io.hub")
  if not Repository.parse(name) then
    errors.user(
      "there is no folder %s. A %s is a folder, or a hub name such as openai-community/gpt2.",
      name,
      what
    )
  end
  local repository = Repository.open(name)
  return function(file)
    return repository:find(file)
  end,
    name,
    function(file)
      return repository:has(file)
    end
end

return locate
