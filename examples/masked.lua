---Attention under any mask, from the generic ops. Unlike lt.attention, it stores all the scores:
---  luatrain gpt2 --arch examples/masked.lua
local decoder = require("decoder")
local lt = require("luatrain")

---A query sees the last 4 keys, and every 4th before them.
---@param query Tensor positions, as a column
---@param key Tensor positions, as a row
---@return Tensor
local function sees(query, key)
  return key:le(query) * (query - key):lt(4):maximum((key % 4):eq(0))
end

local Masked = lt.nn.class("Masked", decoder.Attention)

---@param x Tensor
---@param sequences luatrain.Packing
---@return Tensor
function Masked:forward(x, sequences)
  local qkv, size, results = self.qkv(x), x:size(2) / self.heads, {}
  if sequences.count == 0 then return self.out(qkv:narrow(2, 1, x:size(2))) end
  for i, rows in ipairs({ qkv:split(sequences.sizes, 1) }) do
    local parts = rows:reshape(#rows, 3, self.heads, size):permute(2, 3, 1, 4)
    local places = lt.range(0, #rows - 1)
    local scores = parts[1]:matmul(parts[2]:transpose(2, 3)) / math.sqrt(size)
    local weights = lt.where(sees(places:unsqueeze(2), places), scores, -math.huge):softmax()
    results[i] = weights:matmul(parts[3]):transpose(1, 2):reshape(#rows, x:size(2))
  end
  return self.out(lt.cat(results))
end

local Model = lt.nn.class("MaskedModel", decoder.Model)
Model.Mixer = Masked

return Model
