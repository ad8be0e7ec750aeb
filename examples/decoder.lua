---A plain pre-norm decoder, in which each example replaces one part.
local lt = require("luatrain")
local nn = lt.nn

local decoder = {}

decoder.Attention = nn.class("Attention")

---@param config table
function decoder.Attention:init(config)
  self.heads = config.heads
  self.qkv = nn.Linear(config.d_model, 3 * config.d_model, { std = 0.02 })
  self.out = nn.Linear(config.d_model, config.d_model, { std = 0.02 })
end

---@param x Tensor
---@param sequences luatrain.Packing
---@return Tensor
function decoder.Attention:forward(x, sequences)
  local options = { heads = self.heads, sequences = sequences, causal = true }
  return self.out(lt.attention(self.qkv(x), options))
end

decoder.MLP = nn.class("MLP")

---@param config table
function decoder.MLP:init(config)
  self.up = nn.Linear(config.d_model, 4 * config.d_model, { std = 0.02, activation = "gelu" })
  self.down = nn.Linear(4 * config.d_model, config.d_model, { std = 0.02 })
end

---@param x Tensor
---@return Tensor
function decoder.MLP:forward(x)
  return self.down(self.up(x))
end

local Block = nn.class("Block")

---@param config table
---@param Mixer any
---@param MLP any
function Block:init(config, Mixer, MLP)
  self.norm_1, self.mixer = nn.LayerNorm(config.d_model), Mixer(config)
  self.norm_2, self.mlp = nn.LayerNorm(config.d_model), MLP(config)
end

---@param x Tensor
---@param sequences luatrain.Packing
---@return Tensor x
---@return Tensor? penalty the MLP's second result
function Block:forward(x, sequences)
  x = x + self.mixer(self.norm_1(x), sequences)
  local change, penalty = self.mlp(self.norm_2(x), sequences)
  return x + change, penalty
end

decoder.Model = nn.class("Decoder", nn.LanguageModel)

---@param config table
function decoder.Model:init(config)
  self.config = config
  self.tokens = nn.Embedding(config.vocab_size, config.d_model, { std = 0.02 })
  self.places = nn.Embedding(config.max_length, config.d_model, { std = 0.02 })
  self.blocks = {}
  for i = 1, config.layers do
    self.blocks[i] = Block(config, self.Mixer or decoder.Attention, self.MLP or decoder.MLP)
  end
  self.norm = nn.LayerNorm(config.d_model)
end

---@param tokens Tensor
---@param sequences luatrain.Packing
---@return Tensor states
---@return Tensor|number penalties the blocks' sum
function decoder.Model:forward(tokens, sequences)
  local x, penalties = self.tokens(tokens) + self.places(sequences.positions), 0 ---@type any, any
  for _, block in ipairs(self.blocks) do
    local penalty
    x, penalty = block(x, sequences)
    penalties = penalties + (penalty or 0)
  end
  return self.norm(x), penalties
end

---@return Tensor
function decoder.Model:head()
  return self.tokens.weight
end

return decoder
