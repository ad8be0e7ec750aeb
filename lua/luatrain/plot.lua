---Curves in the terminal, drawn with Braille characters of 2 x 4 dots.
local sys = require("luatrain._sys")
local utf8 = require("luatrain.utf8")

local plot = {}

local HEIGHT, WIDEST, LABEL = 10, 70, 10
local DOTS = { [0] = { [0] = 1, 2, 4, 64 }, { [0] = 8, 16, 32, 128 } }

---@param values number[]
---@return number low
---@return number high
local function extent(values)
  local low, high = math.huge, -math.huge
  for _, value in ipairs(values) do
    if math.abs(value) < math.huge then
      low, high = math.min(low, value), math.max(high, value)
    end
  end
  return low, high
end

---Values that are not finite are left out.
---@param ys number[]
---@param xs? number[] by default 1, 2, 3...
---@return string
function plot.curve(ys, xs)
  local low, high = extent(ys)
  if low > high then return "nothing to plot" end
  local first, last = xs and xs[1] or 1, xs and xs[#ys] or #ys
  local width = math.max(10, math.min(WIDEST, (sys.columns(2) or 80) - LABEL - 3))
  local cells, from_x, from_y = {}, nil, nil
  for i, value in ipairs(ys) do
    if math.abs(value) < math.huge then
      local x = ((xs and xs[i] or i) - first) / math.max(last - first, 1e-30) * (2 * width - 1)
      local y = (high - value) / math.max(high - low, 1e-30) * (4 * HEIGHT - 1)
      local dx, dy = x - (from_x or x), y - (from_y or y)
      local dots = math.max(1, math.ceil(math.max(math.abs(dx), math.abs(dy))))
      for dot = 0, dots - 1 do
        local column, row =
          math.floor(x - dx * dot / dots + 0.5), math.floor(y - dy * dot / dots + 0.5)
        local cell = math.floor(row / 4) * width + math.floor(column / 2)
        cells[cell] = bit.bor(cells[cell] or 0, DOTS[column % 2][row % 4])
      end
      from_x, from_y = x, y
    end
  end
  local lines = {}
  for row = 0, HEIGHT - 1 do
    local label = row == 0 and high or row == HEIGHT - 1 and low
    local line = {
      ("%" .. LABEL .. "s %s"):format(
        label and ("%.4g"):format(label) or "",
        label and "┤" or "│"
      ),
    }
    for column = 0, width - 1 do
      line[#line + 1] = cells[row * width + column]
          and utf8.char(0x2800 + cells[row * width + column])
        or " "
    end
    lines[#lines + 1] = table.concat(line):gsub(" +$", "")
  end
  local left, right = ("%.10g"):format(first), ("%.10g"):format(last)
  lines[#lines + 1] = (" "):rep(LABEL + 2)
    .. left
    .. (" "):rep(math.max(1, width - #left - #right))
    .. right
  return table.concat(lines, "\n")
end

return plot
