---Llama and Qwen: RMS norms, rotary positions, grouped heads and SwiGLU, with the published names.
local lt = require("luatrain")
local nn = lt.nn

---@class luatrain.LlamaConfig
---@field vocab_size integer
---@field max_length integer
---@field layers integer
---@field heads integer
---@field kv_heads? integer `heads` by default
---@field head_size? integer d_model / heads by default
---@field d_model integer
---@field d_ff? integer 4 x d_model by default
---@field eps? number
---@field rotary_base? number
---@field rotary_scaling? { factor: number, low: number, high: number, length: integer } Llama 3's
---@field dropout? number on attention weights
---@field qkv_bias? boolean
---@field out_bias? boolean
---@field mlp_bias? boolean
---@field qk_norm? boolean Qwen3's norms of each head's queries and keys
---@field tied? boolean

local STD = 0.02

---Llama 3 slows the waves that are long against its first context, and blends those between.
---@param config luatrain.LlamaConfig
---@param size integer a head's
---@return Tensor
local function frequencies(config, size)
  local plain, scaling = lt.frequencies(size, config.rotary_base), config.rotary_scaling
  if not scaling then return plain end
  local turns = plain * (scaling.length / (2 * math.pi))
  local kept = ((turns - scaling.low) / (scaling.high - scaling.low)):clamp(0, 1)
  return plain * (kept + (-kept + 1) / scaling.factor)
end

local Attention = nn.class("Attention")

---@param config luatrain.LlamaConfig
function Attention:init(config)
  local width, size = config.d_model, config.head_size or (config.d_model / config.heads)
  if size % 2 ~= 0 then
    lt.fail("rotary positions need heads of even size, not %g. Change --heads or --d_model.", size)
  end
  local settings = { std = STD, bias = config.qkv_bias or false }
  self.heads, self.kv_heads = config.heads, config.kv_heads or config.heads
  self.frequencies = frequencies(config, size)
  self.q_proj = nn.Linear(width, self.heads * size, settings)
  self.k_proj = nn.Linear(width, self.kv_heads * size, settings)
  self.v_proj = nn.Linear(width, self.kv_heads * size, settings)
  self.o_proj = nn.Linear(self.heads * size, width, { std = STD, bias = config.out_bias or false })
  if config.qk_norm then
    self.q_norm, self.k_norm = nn.RMSNorm(size, config), nn.RMSNorm(size, config)
  end
  self.dropout = nn.Dropout(config.dropout)
end

---@param x Tensor
---@param heads integer
---@param norm luatrain.Module?
---@param sequences luatrain.Packing
---@return Tensor
function Attention:place(x, heads, norm, sequences)
  if norm then x = norm(x:reshape(#x * heads, x:size(2) / heads)):reshape(x:shape()) end
  return lt.rotary(x, sequences.positions, self.frequencies)
end

---@param x Tensor
---@param sequences luatrain.Packing
---@return Tensor
function Attention:forward(x, sequences)
  local q = self:place(self.q_proj(x), self.heads, self.q_norm, sequences)
  local k = self:place(self.k_proj(x), self.kv_heads, self.k_norm, sequences)
  return self.o_proj(lt.attention(q, k, self.v_proj(x), {
    heads = self.heads,
    kv_heads = self.kv_heads,
    sequences = sequences,
    causal = true,
    dropout = self.dropout:mask(sequences),
  }))
end

local Block = nn.class("Block")

---@param config luatrain.LlamaConfig
function Block:init(config)
  local width, inner, bias =
    config.d_model, config.d_ff or (4 * config.d_model), config.mlp_bias or false
  self.input_layernorm = nn.RMSNorm(width, config)
  self.self_attn = Attention(config)
  self.post_attention_layernorm = nn.RMSNorm(width, config)
  self.mlp = {
    gate_proj = nn.Linear(width, inner, { std = STD, bias = bias, activation = "silu" }),
    up_proj = nn.Linear(width, inner, { std = STD, bias = bias }),
    down_proj = nn.Linear(inner, width, { std = STD, bias = bias }),
  }
end

---@param x Tensor
---@param sequences luatrain.Packing
---@return Tensor
function Block:forward(x, sequences)
  x = x + self.self_attn(self.input_layernorm(x), sequences)
  local normed, mlp = self.post_attention_layernorm(x), self.mlp
  return x + mlp.down_proj(nn.gated(mlp.gate_proj, mlp.up_proj, normed))
end

local Llama = nn.class("Llama", nn.LanguageModel)
Llama.config_keys = "layers heads kv_heads head_size d_model d_ff eps rotary_base rotary_scaling "
  .. "dropout qkv_bias out_bias mlp_bias qk_norm tied"

---@param config luatrain.LlamaConfig
function Llama:init(config)
  self.config = config
  self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model, { std = STD })
  self.layers = {}
  for i = 1, config.layers do
    self.layers[i] = Block(config)
  end
  self.norm = nn.RMSNorm(config.d_model, config)
  if not config.tied then
    self.lm_head = nn.Linear(config.d_model, config.vocab_size, { std = STD, bias = false })
  end
end

---@param tokens Tensor the ids of all sequences, end to end
---@param sequences luatrain.Packing
---@return Tensor states [rows, d_model]
function Llama:forward(tokens, sequences)
  local x = self.embed_tokens(tokens)
  for _, block in ipairs(self.layers) do
    x = block(x, sequences)
  end
  return self.norm(x)
end

---@return Tensor
function Llama:head()
  return (self.lm_head or self.embed_tokens).weight
end

return Llama
