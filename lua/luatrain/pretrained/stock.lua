---The models that come with luatrain, and how to tell that one is unchanged.
local core = require("luatrain._core")
local fs = require("luatrain.io.fs")
local parameter = require("luatrain.nn.parameter")

local stock = {}

stock.FAMILIES = { "gpt2", "llama", "t5", "reasoner" }

---The family of each published `model_type`.
stock.TYPES = { gpt2 = "gpt2", llama = "llama", qwen2 = "llama", qwen3 = "llama", t5 = "t5" }

---@param name string
---@return luatrain.Family
function stock.family(name)
  return require("luatrain.pretrained." .. name)
end

---@param fn function
---@return string checksum of its file's code, without comments and spaces
function stock.checksum(fn)
  local path = debug.getinfo(fn, "S").source:match("^@(.*)")
  local code = path and fs.kind(path) == "file" and fs.read(path) or ""
  return ("%014x"):format(core.key((code:gsub("%-%-[^\n]*", ""):gsub("%s", ""))))
end

---@param module luatrain.Module
---@param path string
---@param lines string[]
local function describe_module(module, path, lines)
  for key, value in pairs(module) do
    local counts = type(key) == "string" and not key:find("^_") and key ~= "training" and key ~= "p"
    if counts and type(value) ~= "table" and type(value) ~= "userdata" then
      lines[#lines + 1] = ("%s.%s = %s"):format(path, key, tostring(value))
    end
  end
  for key, method in pairs(getmetatable(module)) do
    if type(method) == "function" and not key:find("^_") then
      local place = debug.getinfo(method, "S")
      local own = place.source == debug.getinfo(module.init or method, "S").source
      lines[#lines + 1] = ("%s:%s %s"):format(path, key, tostring(own))
    end
  end
  lines[#lines + 1] = path .. " is " .. module._class_name
end

---@param model luatrain.Module
---@return string outline its modules, their plain settings and the shapes of their parameters
local function outline(model)
  local lines = {}
  describe_module(model, "", lines)
  model:_walk(function(value, path)
    if not core.is_tensor(value) then
      describe_module(value._wraps and value._base or value, path, lines)
    elseif not require("luatrain.nn.lora").is_adapter(path) then
      lines[#lines + 1] = path .. " " .. table.concat(core.shape(value), " ")
    end
  end)
  table.sort(lines)
  return table.concat(lines, "\n")
end

---Builds a model for its shapes alone: it takes no memory, and moves no random stream.
---@param class any
---@param config table
---@return luatrain.LanguageModel
function stock.sketch(class, config)
  return parameter.sketching(class, config)
end

---@param model luatrain.LanguageModel
---@return string? family nil for any other model, an edited copy included
function stock.identify(model)
  local checksum = type(model.init) == "function" and stock.checksum(model.init)
  for _, name in ipairs(stock.FAMILIES) do
    local family = stock.family(name)
    if family.checksum == checksum or (family.released_checksums or {})[checksum] then
      local ok, fresh = pcall(stock.sketch, getmetatable(model), model.config)
      return ok and outline(fresh) == outline(model) and name or nil
    end
  end
end

return stock
