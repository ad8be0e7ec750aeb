---Turns an error into what the user reads. A traceback starts at the user's own line.
local errors = require("luatrain.errors")
local host = require("luatrain.host")

local faults = {}

local MOST_FRAMES = 20

---The latest error that was seen, and its text from where it was raised.
---@type { problem: any, text: string? }
local latest = {}

---@param frame table from debug.getinfo
---@return boolean
local function is_users(frame)
  local library = "@" .. host.root .. "/lua/luatrain/"
  local inside = frame.source:sub(1, #library) == library
    and not frame.source:find("/models/", #library, true)
  return frame.currentline > 0 and not inside
end

---@param frame table
---@return string place such as recipes/mine.lua:41
local function place_of(frame)
  return (frame.source:match("^@(.*)") or frame.short_src) .. ":" .. frame.currentline
end

---@param problem any
---@return string
local function describe(problem)
  local message, lines, level = tostring(problem), {}, 3
  local frame = debug.getinfo(level, "Sln")
  while frame and #lines < MOST_FRAMES do
    if is_users(frame) then
      local named = message:find(frame.short_src .. ":%d+:")
        or message:find("^[^\n]*%.lua:%d+: ") and not message:find("/lua/luatrain/", 1, true)
      if
        not lines[1]
        and not named
        and message:sub(1, #frame.short_src + 1) ~= frame.short_src .. ":"
      then
        message = place_of(frame) .. ": " .. message
      end
      local name = frame.what == "main" and "the main chunk" or frame.name or "a function"
      lines[#lines + 1] = ("  %s: in %s"):format(place_of(frame), name)
    end
    level = level + 1
    frame = debug.getinfo(level, "Sln")
  end
  if os.getenv("LUATRAIN_TRACEBACK") or not lines[1] then return debug.traceback(message, 3) end
  return message .. "\nstack traceback:\n" .. table.concat(lines, "\n")
end

---A handler for xpcall. An error that is caught and raised again keeps its first place.
---@param problem any
---@return any problem
function faults.note(problem)
  if not errors.is_failure(problem) and not (latest.text and rawequal(latest.problem, problem)) then
    latest = { problem = problem, text = describe(problem) }
  end
  return problem
end

---@param problem any
---@return string text
---@return integer status
function faults.explain(problem)
  local text = rawequal(latest.problem, problem) and latest.text or tostring(problem)
  latest = {}
  if not errors.is_failure(problem) then return text, 1 end
  return problem.message ~= "" and "luatrain: " .. problem.message or "", problem.status
end

return faults
