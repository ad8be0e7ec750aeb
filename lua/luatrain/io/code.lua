---Which Lua files a run is made of.
local File = require("luatrain.io.file")
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local log = require("luatrain.util.log")
local shell = require("luatrain.util.shell")
local sorted_names = require("luatrain.util.sorted_names")
local sys = require("luatrain._sys")

local code = {}

local LIBRARY = "library:" -- the library may lie elsewhere on another host, or on another day

---What each file that `run_file` ran has returned.
---@type table<string, any>
code.results = {}

---Quick runs of the job's code, which raise an error if an edit has broken it.
---@type table<string, fun()>
code.trials = {}

---Called with the files of each reload.
---@type fun(files: luatrain.LuaFile[])?
code.on_reload = nil

---The hash of each file's text as it is running, by path.
---@type table<string, string>
local running = {}

---Runs a user's file. `require` then looks beside it first.
---@param path string
---@return any result
function code.run_file(path)
  local folder = fs.split(path)
  if not folder:find("[?;]") and not package.path:find(folder .. "/?.lua;", 1, true) then
    package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path)
  end
  local chunk, problem = loadfile(path, "t")
  local result = (chunk or errors.fatal("%s", problem))()
  code.results[path], running[path] = result or false, File.hash(path)
  return result
end

---@param name? string of one trial; all by default
function code.try(name)
  for _, own in ipairs(sorted_names(code.trials)) do
    if (name or own) == own then code.trials[own]() end
  end
end

---@alias luatrain.LuaFile { path: string, module: string?, reloadable: boolean, hash: string? }

---@return luatrain.LuaFile[] files the recipe, and all that has been loaded but the system's modules
local function loaded()
  local files = { host.recipe and { path = host.recipe.path, reloadable = false } }
  for _, path in ipairs(sorted_names(code.results)) do
    files[#files + 1] = { path = path, reloadable = true }
  end
  for _, module in ipairs(sorted_names(package.loaded)) do
    local path = package.searchpath(module, package.path)
    if path and not path:find("/share/lua/5%.1/") then
      local own = not (module .. "."):find("^luatrain%.")
        or module:find("^luatrain%.models%.") ~= nil
      files[#files + 1] = { path = path, module = module, reloadable = own }
    end
  end
  return files
end

---@return luatrain.LuaFile[]
function code.reloadable()
  local files = {}
  for _, file in ipairs(loaded()) do
    if file.reloadable and fs.kind(file.path) == "file" then files[#files + 1] = file end
  end
  return files
end

---@return luatrain.LuaFile[] edited since they were loaded, of those that can be reloaded
---@return string[] others the paths of those that cannot
function code.edited()
  local edited, others = {}, {}
  for _, file in ipairs(loaded()) do
    local time = require("lfs").attributes(file.path, "modification")
    file.hash = time and fs.kind(file.path) == "file" and File.hash(file.path) or nil
    if file.hash and file.hash ~= (running[file.path] or time < host.started and file.hash) then
      table.insert(file.reloadable and edited or others, file.reloadable and file or file.path)
    end
  end
  return edited, others
end

---@param files luatrain.LuaFile[]
function code.note_reloaded(files)
  for _, file in ipairs(files) do
    running[file.path] = file.hash
  end
  if code.on_reload then code.on_reload(files) end
end

---@param name string
---@return string path
local function path_of(name)
  return name:sub(1, #LIBRARY) == LIBRARY and fs.join(host.root, name:sub(#LIBRARY + 1)) or name
end

---@return table<string, string> files the recipe, and the modules loaded so far, with their hashes
function code.files()
  local files = json.object({})
  for _, file in ipairs(loaded()) do
    local path = file.path
    local real = fs.kind(path) == "file" and sys.realpath(path)
    local inside = real
      and real:sub(1, #host.root + 1) == host.root .. "/"
      and real:sub(#host.root + 2)
    local is_library = inside and (inside:find("^lua/") or inside:find("^recipes/"))
    if real then
      running[path] = running[path] or File.hash(real)
      files[is_library and LIBRARY .. inside or real] = running[path]
    end
  end
  return files
end

---@param files table<string, string> from `files`, earlier or on another rank
---@return string[] paths of those that differ here and now
function code.changed(files)
  local changed = {}
  for _, name in ipairs(sorted_names(files)) do
    local path = path_of(name)
    if fs.kind(path) ~= "file" or File.hash(path) ~= files[name] then
      changed[#changed + 1] = path
    end
  end
  return changed
end

---Copies the recipe, the model and the user's modules, with the command and the version.
---@param folder string
---@param files table<string, string>
function code.record(folder, files)
  fs.mkdirs(folder)
  local taken = {}
  for _, name in ipairs(sorted_names(files)) do
    if not name:find("^" .. LIBRARY .. "lua/") or name:find("/models/") then
      local parent, file = fs.split(path_of(name))
      local copy = (taken[file] or name:find("^" .. LIBRARY .. "lua/"))
          and select(2, fs.split(parent)) .. "-" .. file
        or file
      taken[file] = taken[file] or copy == file
      fs.write(fs.join(folder, copy), fs.read(path_of(name)))
    end
  end
  fs.write(fs.join(folder, "command.txt"), shell.line(host.command) .. "\n")
  fs.write(fs.join(folder, "version.txt"), "luatrain " .. host.version .. "\n")
end

---@param files table<string, string> as a checkpoint recorded them
function code.report_changes(files)
  local library, in_library = fs.join(host.root, "lua") .. "/", 0
  for _, path in ipairs(code.changed(files)) do
    if path:sub(1, #library) == library and not path:find("/models/", #library, true) then
      in_library = in_library + 1
    else
      log.note("%s has changed since the checkpoint", path)
    end
  end
  if in_library > 0 then log.note("luatrain's library has changed since the checkpoint") end
end

return code
