---Keys for the counter-based generator. A key says what the numbers are for, so they do not depend
---on what else was drawn, or on which rank asks.
local core = require("luatrain._core")

local random = {}

local seed, step, rank, draws = 0, 0, 0, 0

---@type table<string, integer>
local names_taken = {}

---Starts every stream afresh.
---@param value integer
function random.seed(value)
  if type(value) ~= "number" then error("the seed must be a number, not " .. type(value), 2) end
  seed, step, draws, names_taken = value, 0, 0, {}
end

---@param new_step integer
---@param new_rank? integer
function random.set_step(new_step, new_rank)
  step, rank, draws = new_step, new_rank or 0, 0
end

---@param ... string|number
---@return integer key
function random.key(...)
  return core.key(seed, ...)
end

---A key that also depends on the training step.
---@param ... string|number
---@return integer key
function random.step_key(...)
  return core.key(seed, step, ...)
end

---The next key of this rank's general stream, which starts again with each step.
---@return integer key
function random.next_key()
  draws = draws + 1
  return random.step_key("stream", rank, draws)
end

---The key of a parameter's initial values. A second model with the same names gets other keys.
---@param name string
---@return integer key
function random.parameter_key(name)
  names_taken[name] = (names_taken[name] or 0) + 1
  return random.key("parameter", name, names_taken[name])
end

---Tells how far the general stream has come, and moves it if asked.
---@param position? integer
---@return integer previous
function random.seek(position)
  local previous = draws
  draws = position or draws
  return previous
end

return random
