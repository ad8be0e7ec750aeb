---Initial values for parameters. They depend on the seed, the parameter's name and the element.
local core = require("luatrain._core")

local initial = {}

---@param deviation number
---@return luatrain.Source
function initial.normal(deviation)
  return function(part, first, key)
    core.random(part, key, first, true, 0, deviation)
  end
end

---@param bound number values lie between -bound and bound
---@return luatrain.Source
function initial.uniform(bound)
  return function(part, first, key)
    core.random(part, key, first, false, -bound, 2 * bound)
  end
end

---@param value number
---@return luatrain.Source
function initial.constant(value)
  return function(part)
    core.map("copy", part, value)
  end
end

return initial
