-- busted's output: pending and failed specs, then the line `N passed, N failed`.
local busted = require("busted")
local pretty = require("pl.pretty")
local support = require("spec.support")

local function show(title, result)
  local message = result.message or ""
  if type(message) == "table" then message = message.message or pretty.write(message) end
  local trace = result.element.trace
  local place = trace and trace.short_src and (trace.short_src .. ":" .. trace.currentline .. " ")
  print(("%s %s%s"):format(title, place or "", result.name))
  if message ~= "" then print((("\n" .. tostring(message)):gsub("\n", "\n    "):sub(2))) end
  if result.isError and result.trace and result.trace.traceback then
    print(result.trace.traceback)
  end
end

return function()
  local handler = require("busted.outputHandlers.base")()
  busted.subscribe({ "exit" }, function()
    support.remove_temp_folders()
    for _, kind in ipairs({
      { "PENDING", "pendings" },
      { "FAILED", "failures" },
      { "ERROR", "errors" },
    }) do
      for _, result in ipairs(handler[kind[2]]) do
        show(kind[1], result)
      end
    end
    local failed = handler.failuresCount + handler.errorsCount
    if handler.pendingsCount > 0 then print(handler.pendingsCount .. " pending") end
    print(("%d passed, %d failed"):format(handler.successesCount, failed))
    -- busted's own status is the count of failures, which wraps at 256.
    os.exit(failed == 0 and 0 or 1, true)
  end)
  return handler
end
