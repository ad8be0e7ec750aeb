---Loads the Lua file that --arch names.
local code = require("luatrain.io.code")
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")

---@param path string
---@return any class called with a config
local function arch(path)
  if fs.kind(path) ~= "file" then errors.user("--arch: there is no file %s", path) end
  local class = code.run_file(path)
  if type(class) ~= "function" and not (type(class) == "table" and class._class_name) then
    errors.user(
      "%s must end by returning its model's class, as luatrain/models/gpt2.lua does",
      path
    )
  end
  return class
end

return arch
