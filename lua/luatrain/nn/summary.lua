---A module as a table of its parameters. Items of a list that repeat the first are left out.
local format = require("luatrain.util.format")

---@param module luatrain.Module
---@return string
local function summary(module)
  local rows, by_kind, widths = {}, {}, { 0, 0 }
  local tensors, names = module:parameters()
  for i, tensor in ipairs(tensors) do
    local shape = "[" .. table.concat(tensor:shape(), ", ") .. "]"
    local name = ("." .. names[i]):gsub("%.%d+%.", ".*.", 1):sub(2)
    local row = by_kind[name .. shape]
    if not row then
      row = { first = names[i], name = name, shape = shape, times = 0, count = tensor:numel() }
      by_kind[name .. shape], rows[#rows + 1] = row, row
      widths = { math.max(widths[1], #names[i]), math.max(widths[2], #shape) }
    end
    row.times, row.frozen = row.times + 1, not tensor:requires_grad()
  end
  local lines = { ("%s: %s weights"):format(module._class_name, format.count(module:count())) }
  for _, row in ipairs(rows) do
    local name = row.times > 1 and row.name or row.first
    lines[#lines + 1] = ("  %s  %s %13s%s%s"):format(
      name .. (" "):rep(widths[1] - #name),
      row.shape .. (" "):rep(widths[2] - #row.shape),
      format.count(row.count),
      row.times > 1 and " x " .. row.times or "",
      row.frozen and " frozen" or ""
    )
  end
  return table.concat(lines, "\n")
end

return summary
