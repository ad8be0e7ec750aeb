---Where the REPL's names live: among a running function's variables, and then the globals.
local environment = {}

---@return integer depth of the caller's stack
local function stack_depth()
  local depth = 2
  while debug.getinfo(depth + 1, "l") do
    depth = depth + 1
  end
  return depth - 1
end

---Assigning to one of the function's variables changes it for the function too.
---@param level integer of the function, as the caller would give it to debug.getinfo
---@return table
function environment.of(level)
  local height, fn = stack_depth() - (level + 1), debug.getinfo(level + 1, "f").func
  local places = {}
  for i = 1, math.huge do
    local name = debug.getupvalue(fn, i)
    if not name then break end
    places[name] = { upvalue = i }
  end
  for i = 1, math.huge do
    local name = debug.getlocal(level + 1, i)
    if not name then break end
    if not name:find("^%(") then places[name] = { slot = i } end
  end
  return setmetatable({}, {
    names = places,
    fallback = _G,
    __index = function(_, name)
      local place = places[name]
      if not place then return _G[name] end
      if place.upvalue then return (select(2, debug.getupvalue(fn, place.upvalue))) end
      return (select(2, debug.getlocal(stack_depth() - height, place.slot)))
    end,
    __newindex = function(_, name, value)
      local place = places[name]
      if not place then
        _G[name] = value
      elseif place.upvalue then
        debug.setupvalue(fn, place.upvalue, value)
      else
        debug.setlocal(stack_depth() - height, place.slot, value)
      end
    end,
  })
end

return environment
