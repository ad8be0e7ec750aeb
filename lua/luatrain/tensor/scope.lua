local core = require("luatrain._core")

---Calls `fn`, then releases the tensors that it made, except those that it returns (in tables too),
---that a backward pass will need, or that were marked with `:keep()`.
---@param fn function
---@param ... any its arguments
---@return any ... its results
local function scope(fn, ...)
  return core.scope_close(core.scope_open(), fn(...))
end

return scope
