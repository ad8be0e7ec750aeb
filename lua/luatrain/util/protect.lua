---Clean-up that runs whether or not a call fails.
local protect = {}

---Sees each error where it is raised, before the stack unwinds, and returns what to raise.
---@type fun(problem: any): any
protect.handler = function(problem)
  return problem
end

---@param cleanup fun(state: any)
---@param state any
---@param ok boolean
---@return any ...
local function finish(cleanup, state, ok, ...)
  cleanup(state)
  if not ok then error((...), 0) end
  return ...
end

---Calls `fn(...)`, and then `cleanup(state)`.
---@param cleanup fun(state: any)
---@param state any
---@param fn function
---@return any ... the results of `fn`
function protect.call(cleanup, state, fn, ...)
  return finish(cleanup, state, xpcall(fn, protect.handler, ...))
end

---@return { n: integer } values all the arguments, with their count
function protect.pack(...)
  return { n = select("#", ...), ... }
end

return protect
