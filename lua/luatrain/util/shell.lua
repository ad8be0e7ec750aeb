---Commands for the shell.
local shell = {}

---@param words string[]
---@return string line in which each word stays as it is
function shell.line(words)
  local quoted = {}
  for i, word in ipairs(words) do
    quoted[i] = word:find("^[%w_./=:,+-]+$") and word or "'" .. word:gsub("'", [['\'']]) .. "'"
  end
  return table.concat(quoted, " ")
end

---@param line string
---@return boolean ok
---@return string output with its errors
function shell.run(line)
  local pipe, problem = io.popen(('{ %s; } 2>&1 </dev/null; echo " $?"'):format(line))
  if not pipe then return false, tostring(problem) end
  local output, status = pipe:read("*a"):match("^(.*) (%d+)\n$")
  pipe:close()
  return status == "0", output or ""
end

return shell
