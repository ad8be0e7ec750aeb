---Find the edit distance of two words. The chain is the table of distances, row by row.
local LETTERS = {}
for i = 1, 26 do
  LETTERS[i] = string.char(96 + i)
end

local GAP_COST, REPLACE_COST = 2, 3

---@class luatrain.EditDistance: luatrain.Task
local ed = {
  symbols = { "<sep>", "<end>", "|", ",", unpack(LETTERS) },
  separator = "<sep>",
  defaults = { length = 12, number_range = 60 },
}

function ed.check(settings)
  if settings.length < 4 or settings.using > #LETTERS - 2 then
    return "--length must be at least 4, and --using at most 24"
  end
end

---The border cells are i + j, not twice that: the published data was made so.
---@param first string[]
---@param second string[]
---@return any[][] stages
function ed.solve(first, second)
  local above, cells = {}, {}
  for j = 0, #second do
    above[j] = j
  end
  for i, letter in ipairs(first) do
    local row = { [0] = i }
    for j, other in ipairs(second) do
      local paired = above[j - 1] + (letter == other and 0 or REPLACE_COST)
      row[j] = math.min(paired, above[j] + GAP_COST, row[j - 1] + GAP_COST)
      cells[#cells + 1] = row[j]
    end
    cells[#cells + 1], above = ",", row
  end
  return { cells, { above[#second] } }
end

---@param dice luatrain.Dice
---@param length integer
---@param letter fun(): string
---@param like? string[] edits this word, in place of making a random one
---@return string[]
local function make_word(dice, length, letter, like)
  local word = { unpack(like or {}) }
  for _ = 1, like and dice(1, length) or length do
    local edit = like and #word > 0 and dice(1, 3) or 1
    if edit == 1 then table.insert(word, dice(1, #word + 1), letter()) end
    if edit == 2 then table.remove(word, dice(1, #word)) end
    if edit == 3 then word[dice(1, #word)] = letter() end
  end
  return word
end

function ed.make(dice, settings)
  local length, pool, size = settings.length, { unpack(LETTERS) }, dice(3, settings.using + 2)
  while #pool > size do
    table.remove(pool, dice(1, #pool))
  end
  local function letter()
    return pool[dice(1, size)]
  end
  local first, unrelated, second = make_word(dice, length, letter), dice(1, 10) <= 4, {}
  while
    #second < length - 3
    or #second > length + 2
    or table.concat(second) == table.concat(first)
  do
    second = unrelated and make_word(dice, dice(length - 3, length + 2), letter)
      or make_word(dice, length, letter, first)
  end
  if #second < #first then
    first, second = second, first
  end
  local problem = { unpack(first) }
  for _, token in ipairs({ "|", unpack(second) }) do
    problem[#problem + 1] = token
  end
  return problem, ed.solve(first, second)
end

return ed
