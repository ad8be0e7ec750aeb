---A table's string keys, in an order that is the same on every rank.

---@param map table
---@return string[]
local function sorted_names(map)
  local names = {}
  for name in pairs(map) do
    names[#names + 1] = type(name) == "string" and name or nil
  end
  table.sort(names)
  return names
end

return sorted_names
