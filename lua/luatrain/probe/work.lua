---How much a call of each kernel does: its FLOPs, and the bytes of its tensors.
local core = require("luatrain._core")

local work = {}

work.KERNELS = "map reduce cumsum softmax topk gather scatter scatter_add random matmul "
  .. "activation_backward swiglu swiglu_backward dropout rotary norm norm_backward attention "
  .. "attention_backward cross_entropy sum_squares adam sgd fused"

local SIZES = { f32 = 4, bf16 = 2, i64 = 8, i32 = 4, u8 = 1 }

---Masked scores do not count.
---@param q Tensor
---@param settings table
---@return number
local function attention_flops(q, settings)
  local queries, keys = core.to_list(settings.queries.lengths), core.to_list(settings.keys.lengths)
  local pairs = 0
  for i, length in ipairs(queries) do
    pairs = pairs + length * keys[i] - (settings.causal and length * (length - 1) / 2 or 0)
  end
  return 4 * pairs * core.size(q, -1)
end

---@param name string
---@param given any[] the call's arguments
---@return number
function work.flops(name, given)
  if name == "matmul" then return 2 * core.numel(given[1]) * core.size(given[2], -1) end
  if not name:find("^attention") then return 0 end
  return attention_flops(given[1], given[4]) * (name == "attention" and 1 or 2)
end

---@param name string
---@param given any[]
---@param results any[]
---@return number bytes at the least, if each tensor moves once
function work.bytes(name, given, results)
  local tensors, bytes = {}, 0
  if name == "gather" or name:find("^scatter") then -- only some rows of the table move
    local rows = name == "gather" and results[1] or given[4]
    return 2 * core.numel(rows) * SIZES[core.dtype(rows)]
  end
  for _, list in ipairs({ given, results }) do
    for _, value in pairs(list) do
      for _, item in pairs(type(value) == "table" and value or { value }) do
        if core.is_tensor(item) then tensors[item] = true end
      end
    end
  end
  for tensor in pairs(tensors) do
    bytes = bytes + core.numel(tensor) * SIZES[core.dtype(tensor)]
  end
  return name == "adam" and bytes + 3 * 4 * core.numel(given[1].weights) or bytes -- written back
end

---@param name string
---@param given any[]
---@return string label that tells a kernel's uses apart
function work.label(name, given)
  if name == "map" or name == "reduce" then return name .. " " .. given[1] end
  return name
end

return work
