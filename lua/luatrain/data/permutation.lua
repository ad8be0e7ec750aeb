---A seeded order of any length that takes no memory: a Feistel network over the next power of 4,
---applied again until it lands in range.
local core = require("luatrain._core")

local ROUNDS = 6

---@param index integer from 0
---@param count integer
---@param key integer
---@return integer index
local function permute(index, count, key)
  local half = 4
  while half * half < count do
    half = half * 2
  end
  repeat
    local left, right = math.floor(index / half), index % half
    for round = 1, ROUNDS do
      left, right = right, (left + core.key(key, round, right) % half) % half
    end
    index = left * half + right
  until index < count
  return index
end

return permute
