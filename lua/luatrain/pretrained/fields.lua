---Reads the fields of a config.json, which may hold anything.
local errors = require("luatrain.util.errors")
local json = require("luatrain.io.json")

---@class luatrain.Fields
---@field values table
---@field path string
local Fields = {}
Fields.__index = Fields

---@param values table
---@param path string
---@return luatrain.Fields
function Fields.new(values, path)
  return setmetatable({ values = values, path = path }, Fields)
end

---@param name string
---@param default? any
---@return any value the default, if it is absent or null
function Fields:get(name, default)
  local value = self.values[name]
  if value == nil or value == json.null then return default end
  return value
end

---@param name string
---@param wanted string
function Fields:refuse(name, wanted)
  errors.user(
    "%s: %s is %s, but %s",
    self.path,
    name,
    json.encode(self.values[name]):sub(1, 200),
    wanted
  )
end

---@param name string
---@param default? number
---@param limit? number it must be below this
---@return number
function Fields:number(name, default, limit)
  local value = self:get(name, default)
  if type(value) ~= "number" or not (value >= 0 and value < (limit or math.huge)) then
    self:refuse(name, "it must be a number from 0" .. (limit and " to below " .. limit or ""))
  end
  return value
end

---@param name string
---@param default? number
---@param most? integer
---@return integer
function Fields:size(name, default, most)
  local value = self:get(name, default)
  most = most or (2 ^ 24)
  if type(value) ~= "number" or value % 1 ~= 0 or value < 1 or value > most then
    self:refuse(name, "it must be a whole number from 1 to " .. most)
  end
  return value
end

---@param name string
---@param default boolean
---@return boolean
function Fields:flag(name, default)
  local value = self:get(name, default)
  if type(value) ~= "boolean" then self:refuse(name, "it must be true or false") end
  return value
end

---@param name string
---@param default string
---@param meanings table<string, any> ours, for each value that we support
---@return any
function Fields:choice(name, default, meanings)
  local meaning = meanings[self:get(name, default)]
  if meaning ~= nil then return meaning end
  local known = require("luatrain.util.sorted_names")(meanings)
  return self:refuse(name, "luatrain supports only " .. table.concat(known, ", "))
end

---Refuses features that we lack.
---@param values table<string, any> the only value that each field may have, if it is there
function Fields:only(values)
  for name, value in pairs(values) do
    if self:get(name, value) ~= value then
      self:refuse(name, "luatrain supports only " .. json.encode(value))
    end
  end
end

---Hugging Face's names for the activations.
Fields.ACTIVATIONS = {
  gelu_new = "gelu",
  gelu_pytorch_tanh = "gelu",
  gelu = "gelu_erf",
  relu = "relu",
  silu = "silu",
  swish = "silu",
}

Fields.MOST_LAYERS = 4096

return Fields
