---Which Lua files a run is made of.
local File = require("luatrain.file")
local errors = require("luatrain.errors")
local fs = require("luatrain.fs")
local host = require("luatrain.host")
local json = require("luatrain.json")
local log = require("luatrain.log")
local sorted_names = require("luatrain.options.schema").sorted_names
local sys = require("luatrain._sys")

local code = {}

local LIBRARY = "library:" -- the library may lie elsewhere on another host, or on another day

---@type string[]
local run_files = {}

---Runs a user's file. `require` then looks beside it first.
---@param path string
---@return any result
function code.run_file(path)
  local folder = fs.split(path)
  if not folder:find("[?;]") and not package.path:find(folder .. "/?.lua;", 1, true) then
    package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path)
  end
  run_files[#run_files + 1] = path
  local chunk, problem = loadfile(path, "t")
  return (chunk or errors.fatal("%s", problem))()
end

---@param name string
---@return string path
local function path_of(name)
  return name:sub(1, #LIBRARY) == LIBRARY and fs.join(host.root, name:sub(#LIBRARY + 1)) or name
end

---@return table<string, string> files the recipe, and the modules loaded so far, with their hashes
function code.files()
  local paths, files = { host.recipe and host.recipe.path, unpack(run_files) }, json.object({})
  for module in pairs(package.loaded) do
    local path = type(module) == "string" and package.searchpath(module, package.path)
    local is_system = path and path:find("/share/lua/5%.1/")
    if path and not is_system then paths[#paths + 2] = path end
  end
  for _, path in pairs(paths) do
    local real = fs.kind(path) == "file" and sys.realpath(path)
    local inside = real
      and real:sub(1, #host.root + 1) == host.root .. "/"
      and real:sub(#host.root + 2)
    local is_library = inside and (inside:find("^lua/") or inside:find("^recipes/"))
    if real then files[is_library and LIBRARY .. inside or real] = File.hash(real) end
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

---@param word string
---@return string
local function shell_word(word)
  return word:find("^[%w_./=:,+-]+$") and word or "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@return string line this process's command, for a shell
function code.command_line()
  local words = {}
  for i, word in ipairs(host.command) do
    words[i] = shell_word(word)
  end
  return table.concat(words, " ")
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
  fs.write(fs.join(folder, "command.txt"), code.command_line() .. "\n")
  fs.write(fs.join(folder, "version.txt"), "luatrain " .. host.version .. "\n")
end

---@param files table<string, string> as a checkpoint recorded them
function code.report_changes(files)
  for _, path in ipairs(code.changed(files)) do
    log.note("%s has changed since the checkpoint", path)
  end
end

return code
