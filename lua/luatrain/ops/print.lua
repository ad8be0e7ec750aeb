---A tensor as text: its type and shape, then its values, with the middle of a large one left out.
local core = require("luatrain._core")
local scope = require("luatrain.tensor.scope")

local EDGE, FULL_UP_TO = 3, 400

---@param tensor Tensor
---@return Tensor edges
---@return table<integer, boolean> cut whether each dimension lost its middle
local function edges_of(tensor)
  local cut, large = {}, core.numel(tensor) > FULL_UP_TO
  for dim, size in ipairs(core.shape(tensor)) do
    cut[dim] = large and size > 2 * EDGE
    if cut[dim] then
      local head, tail = tensor:narrow(dim, 1, EDGE), tensor:narrow(dim, size - EDGE + 1, EDGE)
      tensor = require("luatrain.ops.shape").cat({ head, tail }, dim)
    end
  end
  return tensor, cut
end

---@param values number[]
---@return string[] texts of one width
local function format_all(values)
  local whole, largest, smallest = true, 0, math.huge
  for _, value in ipairs(values) do
    local size = math.abs(value)
    if size < math.huge and size > 0 then
      whole, largest, smallest =
        whole and size % 1 == 0, math.max(largest, size), math.min(smallest, size)
    end
  end
  local scientific = largest >= 1e6 or (smallest < 1e-4 and largest < 0.1)
  local format = whole and largest <= 2 ^ 53 and "%.0f" or scientific and "%.4e" or "%.4f"
  local texts, width = {}, 0
  for i, value in ipairs(values) do
    texts[i] = format:format(value)
    width = math.max(width, #texts[i])
  end
  for i, text in ipairs(texts) do
    texts[i] = (" "):rep(width - #text) .. text
  end
  return texts
end

---@param tensor Tensor
---@return string
local function values_text(tensor)
  local edges, cut = edges_of(core.alias(tensor))
  local texts, shape, taken = format_all(core.to_list(edges)), core.shape(edges), 0
  ---@param dim integer
  ---@return string
  local function nest(dim)
    if dim > #shape then
      taken = taken + 1
      return texts[taken]
    end
    local items = {}
    for i = 1, shape[dim] do
      items[#items + 1] = nest(dim + 1)
      if cut[dim] and i == EDGE then items[#items + 1] = "..." end
    end
    local gap = dim == #shape and ", " or "," .. ("\n"):rep(#shape - dim) .. (" "):rep(dim)
    return "[" .. table.concat(items, gap) .. "]"
  end
  return nest(1)
end

---@param tensor Tensor
---@return string
local function print_tensor(tensor)
  if core.is_released(tensor) then return "a released tensor" end
  local device = core.device(tensor) == "cpu" and "" or " on " .. core.device(tensor)
  if core.dim(tensor) == 0 then
    return ("%.7g (%s%s)"):format(tensor:item(), core.dtype(tensor), device)
  end
  local shape = table.concat(core.shape(tensor), ", ")
  local title = ("%s [%s]%s"):format(core.dtype(tensor), shape, device)
  return core.numel(tensor) == 0 and title or title .. "\n" .. scope(values_text, tensor)
end

return print_tensor
