---Histograms and curves in the terminal. A curve is drawn with Braille characters of 2 x 4 dots.
local core = require("luatrain._core")
local sys = require("luatrain._sys")
local utf8 = require("luatrain.util.utf8")

local plot = {}

local HEIGHT, WIDEST, LABEL, LONGEST_BAR = 10, 70, 10, 50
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
  local first, last = extent(xs or { 1, #ys })
  local width = math.max(10, math.min(WIDEST, (sys.columns(2) or 80) - LABEL - 3))
  local cells, from_x, from_y = {}, nil, nil
  for i, value in ipairs(ys) do
    if math.abs(value) + math.abs(xs and xs[i] or 0) < math.huge then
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

---@param values Tensor|number[]
---@param name string of the caller
---@return number[]
local function numbers(values, name)
  if core.is_tensor(values) then
    return core.to_list(values --[[@as Tensor]])
  end
  if type(values) ~= "table" then
    error(("%s: expected a tensor or a list of numbers, not %s"):format(name, type(values)), 0)
  end
  local list = {}
  for i, value in ipairs(values) do
    list[i] = core.is_tensor(value) and (value --[[@as Tensor]]):item() or value
    if type(list[i]) ~= "number" then error(("%s: item %d is no number"):format(name, i), 0) end
  end
  return list
end

---Draws a curve in the terminal.
---@param ys Tensor|number[]
---@param xs? Tensor|number[] by default 1, 2, 3...
function plot.show_curve(ys, xs)
  local heights, places = numbers(ys, "plot"), xs and numbers(xs, "plot")
  if places and #places ~= #heights then
    error(("plot: %d values, but %d places"):format(#heights, #places), 0)
  end
  print(plot.curve(heights, places))
end

---Draws how values are spread, and prints their mean and standard deviation.
---@param values Tensor|number[]
---@param bins? integer 15 by default
function plot.show_histogram(values, bins)
  bins = bins or 15
  if type(bins) ~= "number" or bins % 1 ~= 0 or bins < 1 or bins > 1000 then
    error("histogram: the bins must be a whole number from 1 to 1000", 0)
  end
  local mark = core.scope_open()
  local all = core.is_tensor(values) and (values --[[@as Tensor]]):detach():reshape(-1):to("f32")
    or core.from_list(numbers(values, "histogram"), "f32")
  local finite = all:isfinite()
  local count = all:numel() > 0 and finite:sum():item() or 0
  if count == 0 then return print(core.scope_close(mark, "nothing to plot")) end
  ---@param x Tensor
  ---@param otherwise number
  ---@return Tensor
  local function kept(x, otherwise)
    return core.map("where", nil, finite, x, otherwise)
  end
  local low, high = kept(all, math.huge):min():item(), kept(all, -math.huge):max():item()
  local mean = kept(all, 0):sum():item() / count
  local deviation = kept(all - mean, 0):norm():item() / math.sqrt(count)
  local step, counts, most = (high - low) / bins, {}, 1
  local places = kept(((all - low) / math.max(step, 1e-38)):floor():minimum(bins - 1), -1)
  for bin = 1, step > 0 and bins or 1 do
    counts[bin] = core.scope_close(core.scope_open(), places:eq(bin - 1):sum():item())
    most = math.max(most, counts[bin])
  end
  for bin, inside in ipairs(counts) do
    local bar = ("█"):rep(math.ceil(inside / most * LONGEST_BAR))
    print(("%" .. LABEL .. ".4g ┤%s %d"):format(low + (bin - 1) * step, bar, inside))
  end
  local others = all:numel() > count and (", and %d not finite"):format(all:numel() - count) or ""
  local format = "%d values from %.4g to %.4g, mean %.4g, deviation %.4g%s"
  print(core.scope_close(mark, format:format(count, low, high, mean, deviation, others)))
end

return plot
