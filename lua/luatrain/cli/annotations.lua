---Reads what the source says of a value, in its LuaCATS comments.
local autograd = require("luatrain.autograd")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local sorted_names = require("luatrain.util.sorted_names")

local annotations = {}

---@class luatrain.Entry
---@field signature string such as "(x, gain, eps?)"
---@field text string[] the description's lines
---@field details string[] a line for each parameter, field and result
---@field place? string

---@param source string as debug.getinfo gives it
---@return string[]
local function lines_of(source)
  local path, lines = source:match("^@(.*)"), {}
  for line in (path and fs.kind(path) == "file" and fs.read(path) .. "\n" or ""):gmatch("(.-)\r?\n") do
    lines[#lines + 1] = line
  end
  return lines
end

---@param text string
---@return string
local function tidy(text)
  return (text:gsub("luatrain%.(%u)", "%1"))
end

---@param lines string[]
---@param class string
---@param details string[] gets the fields of a class of options, if the file has it
local function add_fields(lines, class, details)
  local inside = false
  for _, line in ipairs(lines) do
    inside = inside and line:find("^%-%-%-") ~= nil or line:match("^%-%-%-@class ([%w.]+)") == class
    local field = inside and line:match("^%-%-%-@field (.*)")
    if field then details[#details + 1] = "  ." .. tidy(field) end
  end
end

---@param lines string[]
---@param at integer the line of a definition
---@return luatrain.Entry
local function above(lines, at)
  local first, entry = at, { text = {}, details = {} }
  while (lines[first - 1] or ""):find("^%s*%-%-") do
    first = first - 1
  end
  local names = (lines[at] or ""):match("function[^(]*(%b())")
  for i = first, at - 1 do
    local comment = lines[i]:match("^%s*%-+ ?(.*)")
    local tag, rest = comment:match("^@(%a+) (.*)")
    if tag == "type" and rest:find("^fun") then
      names = tidy(rest:sub(4))
    elseif tag == "param" or tag == "return" then
      entry.details[#entry.details + 1] = (tag == "return" and "returns " or "") .. tidy(rest)
      local class = tag == "param" and rest:match("^%S+ (luatrain%.%u%w+)")
      if class and class:find("[Oo]ptions$") or class and class:find("Settings$") then
        add_fields(lines, class, entry.details)
      end
    elseif not tag and entry.details[1] then
      entry.details[#entry.details] = entry.details[#entry.details] .. " " .. comment
    elseif not tag then
      entry.text[#entry.text + 1] = comment
    end
  end
  entry.signature = names or "(...)"
  return entry
end

local FIELD_FILES = "luatrain/ops/elementwise luatrain/ops/in_place luatrain/ops/reduce "
  .. "luatrain/dist/group types/core"

---Functions that a loop made, and those in C, are declared as fields.
---@param name string
---@param source string where it is defined
---@return luatrain.Entry?
local function as_field(name, source)
  local own = source:match("/(luatrain/dist/group)%.lua$") or ""
  for file in (own .. " " .. FIELD_FILES):gmatch("%S+") do
    local text = fs.read(fs.join(host.root, "lua", file .. ".lua"))
    local declared = text:match(".*\n%-%-%-@field " .. name:gsub("%p", "%%%0") .. " ([^\n]*)")
    local alias, remark = (declared or ""):match("^(luatrain%.%w+) ?(.*)")
    local kind = alias and text:match("@alias " .. alias .. " ([^\n]*)") or declared
    if kind and kind:find("^fun") then
      return {
        signature = tidy(kind:sub(4)),
        text = { remark ~= "" and remark or nil },
        details = {},
      }
    end
  end
end

---@param fn function
---@param name? string by which it is known
---@return luatrain.Entry
function annotations.of_function(fn, name)
  local op = autograd.ops[fn]
  local place = op and op.line or debug.getinfo(fn, "S")
  local lines, at = lines_of(place.source), op and place.currentline or place.linedefined
  local entry = above(lines, at)
  local nested = (lines[at] or " "):find("^%s")
  if name and (nested or not (entry.text[1] or entry.details[1])) then
    entry = as_field(name, place.source) or entry
  end
  entry.place = lines[at] and ("%s:%d"):format(place.source:sub(2), at)
  return entry
end

---@param module table
---@return string[] lines the comment that its file starts with
function annotations.of_module(module)
  for _, name in ipairs(sorted_names(package.loaded)) do
    local path = rawequal(package.loaded[name], module) and package.searchpath(name, package.path)
    if path then return require("luatrain.io.recipes").description(path) end
  end
  return {}
end

---@param value any
---@return string[] names its public fields, with those that it inherits, sorted
function annotations.names(value)
  local names, list = {}, {}
  require("luatrain.live.complete").add_fields(value, names)
  for name in pairs(names) do
    if type(name) == "string" and not name:find("^_") then list[#list + 1] = name end
  end
  table.sort(list)
  return list
end

---@param fn function
---@return boolean
function annotations.is_private(fn)
  local place = debug.getinfo(fn, "S")
  local lines, at = lines_of(place.source), place.linedefined - 1
  while (lines[at] or ""):find("^%-%-%-") do
    if lines[at] == "---@private" or lines[at] == "---@package" then return true end
    at = at - 1
  end
  return false
end

return annotations
