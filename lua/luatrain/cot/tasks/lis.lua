---Find the length of the longest rising subsequence. The chain has the longest that ends at each
---place. The numbers are above every length, so that the two never share a token.

---@class luatrain.Lis: luatrain.Task
local lis = {
  symbols = { "<sep>", "<end>" },
  separator = "<sep>",
  defaults = { length = 50, number_range = 250 },
}

function lis.check(settings)
  if settings.length < 3 or settings.number_range <= 2 * settings.length then
    return "--length must be at least 3, and --number_range more than twice that"
  end
end

---@param numbers integer[]
---@return any[][] stages
function lis.solve(numbers)
  local lengths, longest = {}, 0
  for i, number in ipairs(numbers) do
    lengths[i] = 1
    for j = 1, i - 1 do
      if numbers[j] < number then lengths[i] = math.max(lengths[i], lengths[j] + 1) end
    end
    longest = math.max(longest, lengths[i])
  end
  return { lengths, { longest } }
end

---@param dice luatrain.Dice
---@param count integer
---@param low integer
---@param high integer
---@return integer[] numbers distinct, and in rising order
local function choose(dice, count, low, high)
  local chosen = {}
  for value = low, high do
    if dice(1, high - value + 1) <= count - #chosen then chosen[#chosen + 1] = value end
  end
  return chosen
end

function lis.make(dice, settings)
  local length, top, numbers = settings.length, settings.number_range - 1, {}
  for i = 1, length do
    numbers[i] = dice(length + 1, top)
  end
  local planted = dice(3, length)
  local places, ends, done =
    choose(dice, planted, 1, length), choose(dice, dice(0, 2), 1, planted - 1), 0
  ends[#ends + 1] = planted
  for _, last in ipairs(ends) do
    for i, value in ipairs(choose(dice, last - done, length + 1, top)) do
      numbers[places[done + i]] = value
    end
    done = last
  end
  return numbers, lis.solve(numbers)
end

return lis
