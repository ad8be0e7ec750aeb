---Solve linear equations modulo a prime. The chain is Gauss-Jordan elimination, a column a stage.
local cot = require("luatrain.cot")

local UNKNOWNS = { "a", "b", "c", "d", "e" }

---@class luatrain.Equation: luatrain.Task
local equation = {
  symbols = { "=", "<end>", "<sep>", "+", ",", unpack(UNKNOWNS) },
  separator = "<sep>",
  defaults = { length = 3, number_range = 11 },
  decodes = true,
}

function equation.check(settings)
  return settings.length > #UNKNOWNS and "--length must be at most 5 unknowns"
    or cot.check_prime(settings.number_range)
end

---Finished columns leave out zero terms, and coefficients of 1.
---@param rows integer[][] coefficients, then the right side
---@param finished integer columns
---@return any[]
local function written(rows, finished)
  local tokens = {}
  for i, row in ipairs(rows) do
    for j = 1, #rows do
      if j > finished or i == j then
        tokens[#tokens + 1] = j > finished and row[j] or nil
        tokens[#tokens + 1], tokens[#tokens + 2] = UNKNOWNS[j], "+"
      end
    end
    tokens[#tokens], tokens[#tokens + 1], tokens[#tokens + 2] =
      "=", row[#rows + 1], i < #rows and "," or nil
  end
  return tokens
end

---@param rows integer[][] is changed
---@param prime integer
---@return any[][]? stages nil if there is no single solution
function equation.solve(rows, prime)
  local stages = {}
  for column = 1, #rows do
    local pivot = column
    while rows[pivot] and rows[pivot][column] == 0 do
      pivot = pivot + 1
    end
    if not rows[pivot] then return nil end
    rows[column], rows[pivot] = rows[pivot], rows[column]
    local lead, inverse = { unpack(rows[column]) }, cot.inverse(rows[column][column], prime)
    for i, row in ipairs(rows) do
      local factor = row[column]
      for j, value in ipairs(lead) do
        row[j] = (i == column and value * inverse or row[j] - factor * (value * inverse % prime))
          % prime
      end
    end
    stages[column] = written(rows, column)
  end
  return stages
end

function equation.make(dice, settings)
  while true do
    local rows = {}
    for i = 1, settings.length do
      rows[i] = {}
      for j = 1, settings.length + 1 do
        rows[i][j] = dice(0, settings.number_range - 1)
      end
    end
    local problem = written(rows, 0)
    local stages = equation.solve(rows, settings.number_range)
    if stages then return problem, stages end
  end
end

return equation
