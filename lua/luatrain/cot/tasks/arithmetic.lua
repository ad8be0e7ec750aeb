---Evaluate an expression modulo a prime. It grows from its value, one operation at a time, and the
---chain is that history backwards.
local cot = require("luatrain.cot")

local OPERATORS = { "+", "-", "*", "/" }
local TIGHT = { ["*"] = true, ["/"] = true }

---@class luatrain.Arithmetic: luatrain.Task
local arithmetic = {
  symbols = { "<cls>", "<end>", "+", "-", "*", "/", "(", ")", "=" },
  separator = "=",
  defaults = { length = 4, number_range = 11 },
  decodes = true,
  answer_alone = true,
}

function arithmetic.check(settings)
  return cot.check_prime(settings.number_range)
end

---Replaces a number by an operation, in brackets only where precedence needs them.
---@param tokens any[]
---@param place integer
---@param operation any[] left, operator, right
---@return any[]
function arithmetic.expand(tokens, place, operation)
  local before, after = tokens[place - 1], tokens[place + 1]
  local brackets = before == "/"
    or not TIGHT[operation[2]] and (before == "-" or TIGHT[before] or TIGHT[after])
  local grown = { unpack(tokens, 1, place - 1) }
  for _, part in ipairs({
    { brackets and "(" or nil },
    operation,
    { brackets and ")" or nil },
    { unpack(tokens, place + 1) },
  }) do
    for _, token in ipairs(part) do
      grown[#grown + 1] = token
    end
  end
  return grown
end

---@param dice luatrain.Dice
---@param value integer
---@param prime integer
---@return any[] operation a random one that equals the value
local function operation_for(dice, value, prime)
  local operator = OPERATORS[dice(1, 4)]
  local right = dice((operator == "/" or operator == "*" and value ~= 0) and 1 or 0, prime - 1)
  if operator == "*" and value == 0 then -- one factor is 0, on either side
    return dice(0, 1) == 0 and { 0, "*", right } or { right, "*", 0 }
  end
  local left = operator == "+" and value - right
    or operator == "-" and value + right
    or value * (operator == "/" and right or cot.inverse(right, prime))
  return { left % prime, operator, right }
end

function arithmetic.make(dice, settings)
  local tokens, stages = { dice(0, settings.number_range - 1) }, {}
  for _ = 1, settings.length do
    local place
    repeat
      place = dice(1, #tokens)
    until type(tokens[place]) == "number"
    table.insert(stages, 1, tokens)
    tokens =
      arithmetic.expand(tokens, place, operation_for(dice, tokens[place], settings.number_range))
  end
  return tokens, stages
end

return arithmetic
