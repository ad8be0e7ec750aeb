-- Assertions that every spec has.
local assert = require("luassert")
local core = require("luatrain._core")
local errors = require("luatrain.util.errors")

local function flatten(value, numbers)
  if type(value) ~= "table" then
    numbers[#numbers + 1] = value
    return numbers
  end
  for _, item in ipairs(value) do
    flatten(item, numbers)
  end
  return numbers
end

-- A flat list or a number has no shape of its own: it matches any with as many elements.
local function numbers_and_shape(value)
  if core.is_tensor(value) then
    return core.to_list(value), table.concat(core.shape(value), ", ")
  end
  local shape, level = {}, value
  while type(level) == "table" do
    shape[#shape + 1], level = #level, level[1]
  end
  return flatten(value, {}), #shape > 1 and table.concat(shape, ", ") or nil
end

local function is_close(expected, actual, tolerance)
  if expected == actual or (expected ~= expected and actual ~= actual) then return true end
  if math.abs(expected) == math.huge then return false end
  return math.abs(expected - actual) <= tolerance * math.max(1, math.abs(expected))
end

local function difference(expected, actual, tolerance)
  local want, want_shape = numbers_and_shape(expected)
  local got, got_shape = numbers_and_shape(actual)
  if #want ~= #got or (want_shape and got_shape and want_shape ~= got_shape) then
    return ("expected the shape [%s], got [%s]"):format(want_shape or #want, got_shape or #got)
  end
  for i = 1, #want do
    if not is_close(want[i], got[i], tolerance) then
      local format = "element %d of %d: expected %.9g, got %.9g (tolerance %g)"
      return format:format(i, #want, want[i], got[i], tolerance)
    end
  end
end

-- assert.tensors_close(expected, actual, tolerance = 1e-6, label?) takes tensors, nested lists or
-- numbers. The tolerance is absolute up to a magnitude of 1, and relative above.
assert:register("assertion", "tensors_close", function(state, arguments)
  if arguments[1] == nil or arguments[2] == nil then error("tensors_close: got nil", 3) end
  local problem = difference(arguments[1], arguments[2], arguments[3] or 1e-6)
  local label = arguments[4] and arguments[4] .. ": " or ""
  state.failure_message = label .. (problem or "the tensors are close")
  return problem == nil
end)

-- assert.raises(text, fn, status?) wants an error whose message holds `text`, which is not a
-- pattern. With `status`, the error must be a Failure with that exit status.
assert:register("assertion", "raises", function(state, arguments)
  local text, fn, status = arguments[1], arguments[2], arguments[3]
  local ok, problem = pcall(fn)
  local got = errors.is_failure(problem) and problem.status or nil
  state.failure_message = ("expected an error with %q (status %s), got %s"):format(
    text,
    status or "any",
    ok and "none" or ("%q (status %s)"):format(tostring(problem), got)
  )
  return not ok and tostring(problem):find(text, 1, true) ~= nil and (not status or status == got)
end)
