---Runs the lines that rank 0 gets on every rank, and brings what they print back to it.
local dist = require("luatrain.dist")
local host = require("luatrain.util.host")
local line = require("luatrain.live.line")
local log = require("luatrain.util.log")
local sys = require("luatrain._sys")
local votes = require("luatrain.live.votes")

local lockstep = {}

local LOOK_EVERY, INSTRUCTIONS = 0.1, 10000

---@class luatrain.LockstepHooks
---@field write? fun(text: string) takes what rank 0 prints, as it is printed
---@field interrupted? fun(): boolean asked on each rank while a line runs
---@field after? fun(text: string, ok: boolean): string? on each rank; it may return an objection

---Sends what Lua prints to `write`.
---@param write fun(text: string)
---@return fun() restore
local function capture(write)
  local print, io_write = print, io.write
  rawset(_G, "print", function(...)
    local texts = {}
    for i = 1, select("#", ...) do
      texts[i] = tostring((select(i, ...)))
    end
    write(table.concat(texts, "\t") .. "\n")
  end)
  rawset(io, "write", function(...)
    write(table.concat({ ... }))
    return io.stdout
  end)
  log.sink = write
  return function()
    rawset(_G, "print", print)
    rawset(io, "write", io_write)
    log.sink = nil
  end
end

---@param interrupted? fun(): boolean
---@return fun(on: boolean) arm
---@return fun() look
local function watcher(interrupted)
  local looked, seen = sys.now(), false
  local function look()
    if seen or not interrupted or sys.now() - looked < LOOK_EVERY then return end
    looked, seen = sys.now(), interrupted()
  end
  local function hook()
    look()
    if not seen then return end
    -- The library's state is whole only between its calls.
    if not host.is_users_code(debug.getinfo(2, "Sl")) then return debug.sethook(hook, "", 1) end
    error("interrupted", 0)
  end
  return function(on)
    if on then return debug.sethook(hook, "", INSTRUCTIONS) end
    debug.sethook()
  end,
    look
end

---@alias luatrain.Report { ok: boolean, printed: string, result: string? }

---@param reports luatrain.Report[]
---@return boolean ok
---@return string? text rank 0's result, and all that the others have to add
local function merge(reports)
  local first, ok, texts = reports[1], true, {}
  for _, report in ipairs(reports) do
    ok = ok and report.ok
  end
  for i, report in ipairs(reports) do
    local result = (ok or not report.ok) and report.result or ""
    local repeats = i > 1 and result == first.result or result:find(votes.FOLLOWED, 1, true)
    local text = (report.printed ~= first.printed and report.printed or "")
      .. (repeats and "" or result)
    if text ~= "" then
      texts[#texts + 1] = (i > 1 and ("[rank %d] "):format(i - 1) or "") .. text:gsub("\n$", "")
    end
  end
  return ok, texts[1] and table.concat(texts, "\n")
end

---@param text string
---@param names table
---@param hooks luatrain.LockstepHooks
---@return boolean ok
---@return string? text
local function run(text, names, hooks)
  local printed, arm, look = {}, watcher(hooks.interrupted)
  local write = dist.rank == 0 and (hooks.write or io.write)
  local restore = capture(function(piece)
    printed[#printed + 1] = dist.size > 1 and piece or nil
    if write then write(piece) end
  end)
  votes.begin(look)
  local ok, result = line.run(text, names, arm)
  votes.finish(ok, look)
  restore()
  ok, result = merge(dist.collect({ ok = ok, printed = table.concat(printed), result = result }))
  local objection = hooks.after and hooks.after(text, ok)
  if objection then return false, (result and result .. "\n" or "") .. objection end
  return ok, result
end

---Every rank calls it. It returns when `drive` does.
---@param names table the lines' environment
---@param hooks luatrain.LockstepHooks
---@param drive fun(run: fun(text: string): boolean, string?) called on rank 0
function lockstep.serve(names, hooks, drive)
  dist.patiently(function()
    if dist.rank == 0 then
      drive(function(text)
        return run(dist.share(text), names, hooks)
      end)
      return dist.share(nil)
    end
    local text = dist.share(nil)
    while text do
      run(text, names, hooks)
      text = dist.share(nil)
    end
  end)
end

return lockstep
