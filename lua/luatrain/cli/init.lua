---The program's command line.
local errors = require("luatrain.errors")
local host = require("luatrain.host")

local cli = {}

---@param words string[]
local function run(words)
  if words[1] == "-e" then
    rawset(_G, "lt", require("luatrain"))
    return assert(loadstring(words[2], "=-e"))()
  end
  local path = table.remove(words, 1)
  if not path:find("%.lua$") then path = host.root .. "/recipes/" .. path .. ".lua" end
  host.recipe, host.arguments = { name = path:match("([^/]*)%.lua$"), path = path }, words
  rawset(_G, "arg", { [0] = path, unpack(words) })
  assert(loadfile(path))(unpack(words))
end

---@param words string[] what follows the program's name
---@return integer status
function cli.main(words)
  local ok, problem = xpcall(run, debug.traceback, words)
  if ok then return 0 end
  io.stderr:write("luatrain: ", tostring(problem), "\n")
  return errors.is_failure(problem) and problem.status or 1
end

return cli
