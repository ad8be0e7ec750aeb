---Warns of the keys in a table of settings that nothing reads.
local log = require("luatrain.util.log")
local nearest = require("luatrain.util.nearest")

local settings = {}

---For each table that many functions read, the keys that some of them are known to read.
---@type table<table, table<string, any>>
local shared = setmetatable({}, { __mode = "k" })

---Says that a table, such as a recipe's options or a model's config, serves many functions. Of its
---keys that are not in `known`, only one that looks like a misspelling gets a warning.
---@param given table
---@param known? table<string, any>
function settings.share(given, known)
  shared[given] = known or shared[given] or {}
end

---@param what string
---@param key any
---@param names string[]
---@param given table
local function warn(what, key, names, given)
  local near = type(key) == "string" and nearest(key, names) or nil
  if shared[given] and not (near and #key > 3 and math.abs(#near - #key) <= 1) then return end
  local advice = near and ("Did you mean %s?"):format(near)
    or ("It has %s."):format(table.concat(names, ", "))
  log.once("warning: %s has no setting %s, so that is ignored. %s", what, tostring(key), advice)
end

---Makes the check for one function. It is cheap enough for an op. Keys that start with an
---underscore are left alone, and so are a module, and anything that is not a table.
---@param what string the function's name, for the warning
---@param words string the keys that it reads, with spaces between
---@return fun(given: any)
function settings.checker(what, words)
  local names, known = {}, {}
  for name in words:gmatch("%S+") do
    names[#names + 1], known[name] = name, true
  end
  return function(given)
    if type(given) ~= "table" or given._class_name then return end
    local elsewhere = shared[given] or known
    for key in pairs(given) do
      if not (known[key] or elsewhere[key] or tostring(key):find("^_")) then
        warn(what, key, names, given)
      end
    end
  end
end

return settings
