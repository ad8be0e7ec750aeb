-- What a function says on standard error.
local log = require("luatrain.util.log")

return function(fn, ...)
  local said = {}
  log.sink = function(text)
    said[#said + 1] = text
  end
  local ok, problem = pcall(fn, ...)
  log.sink = nil
  assert(ok, problem)
  return table.concat(said)
end
