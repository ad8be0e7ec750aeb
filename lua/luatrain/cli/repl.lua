---Reads Lua, runs it and prints the results.
local cache = require("luatrain.cache")
local complete = require("luatrain.cli.complete")
local core = require("luatrain._core")
local faults = require("luatrain.cli.faults")
local fs = require("luatrain.fs")
local host = require("luatrain.host")
local native = require("luatrain._io")
local show = require("luatrain.cli.show")
local sys = require("luatrain._sys")

local repl = {}

---Hands a chunk's own `local` variables on to later lines.
---@param environment table
local function export_locals(environment)
  for i = 2, math.huge do
    local name, value = debug.getlocal(2, i)
    if not name then return end
    if not name:find("^%(") then environment[name] = value end
  end
end

---@param text string
---@return function? chunk
---@return string? problem nil if the text is only unfinished
local function compile(text)
  local chunk = load("return " .. text, "=repl", "t")
  if chunk then return chunk end
  local problem
  chunk, problem = load(text, "=repl", "t")
  if chunk then
    return load("local _export = ...; " .. text .. "\n;_export()", "=repl", "t") or chunk
  end
  local _, as_expression = load("return " .. text, "=repl", "t")
  local unfinished = tostring(problem):find("'<eof>'$") or tostring(as_expression):find("'<eof>'$")
  return nil, not unfinished and problem or nil
end

---@param ... any
---@return string? text nil if there are none
local function show_all(...)
  local texts = {}
  for i = 1, select("#", ...) do
    texts[i] = show((select(i, ...)))
  end
  return texts[1] and table.concat(texts, "\t")
end

---@param chunk function
---@param environment table
---@return boolean ok
---@return string? text the results, or the error
local function evaluate(chunk, environment)
  local mark = core.scope_open()
  setfenv(chunk, environment)
  jit.off(chunk, true) -- compiled code would not notice Ctrl-C
  sys.allow_interrupt(true)
  local ok, result = xpcall(function()
    return show_all(chunk(function()
      return export_locals(environment)
    end))
  end, faults.note)
  sys.allow_interrupt(false)
  core.scope_keep(mark)
  if ok then return true, result end
  return false,
    (faults.explain(result):gsub("\nstack traceback:\n  repl:%d+: in the main chunk$", ""))
end

---@param environment table
---@return fun(prompt: string): string|false|nil read false after Ctrl-C
local function line_reader(environment)
  if not (sys.columns(0) and sys.columns(1)) or host.launcher_rank then
    return function()
      return io.read("*l")
    end
  end
  local history = cache.path("history")
  pcall(fs.mkdirs, (fs.split(history)))
  native.sync_history(history, false)
  print(
    ("luatrain %s. The library is `lt`. Tab completes, and Ctrl-D leaves."):format(host.version)
  )
  return function(prompt)
    local line = native.read_line(prompt, function(before)
      return complete(environment, before)
    end)
    if not line then return io.write("\n") and line end
    line = line:gsub("\n$", "")
    if line:find("%S") then
      native.remember_line(line)
      native.sync_history(history, true)
    end
    return line
  end
end

---Runs until the input ends.
---@param environment? table
function repl.start(environment)
  environment = environment or _G
  local read, pending = line_reader(environment), nil
  while true do
    io.stdout:flush()
    local line = read(pending and ">> " or "> ")
    if line == nil then break end
    local text = line and (pending and pending .. "\n" or "") .. line
    local chunk, problem = compile(text or "")
    local ok, output = problem == nil, problem
    if chunk then
      ok, output = evaluate(chunk, environment)
    end
    pending = not chunk and not problem and text or nil
    if output then (ok and io.stdout or io.stderr):write(output, "\n") end
  end
  if pending then io.stderr:write("the input ended in the middle of: ", pending, "\n") end
end

---Opens the REPL among the caller's variables.
function repl.here()
  rawset(_G, "lt", rawget(_G, "lt") or require("luatrain"))
  repl.start(require("luatrain.cli.environment").of(2))
end

return repl
