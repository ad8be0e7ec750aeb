---GPT-2 in Hugging Face's layout.
local Fields = require("luatrain.pretrained.fields")

---How a stock model is stored.
---@class luatrain.Family
---@field module string its class
---@field checksum string of that file's code, to tell an edited one
---@field released_checksums? table<string, true> of that file in releases, which users may have copied
---@field read? fun(fields: luatrain.Fields): table our config; absent if they have no such family
---@field complete_config? fun(config: table, differ: fun(a: string, b: string): boolean) asks the tensors
---@field write? fun(config: table): table? theirs; nil if they have no such model
---@field own_name? fun(stored: string, config: table): string? nil for a buffer to skip
---@field stored_name? fun(name: string): string
---@field fuller? fun(config: table): table? the config whose tensors they expect, as zeros if need be

local ACTIVATION_NAMES = { gelu = "gelu_new", gelu_erf = "gelu", relu = "relu", silu = "silu" }

---@type luatrain.Family
return {
  module = "luatrain.models.gpt2",
  checksum = "12590331887dd0",
  released_checksums = { ["08155406faee98"] = true },

  read = function(fields)
    fields:only({
      scale_attn_weights = true,
      scale_attn_by_inverse_layer_idx = false,
      add_cross_attention = false,
      tie_word_embeddings = true,
    })
    local width, heads = fields:size("n_embd", 768), fields:size("n_head", 12)
    if width % heads ~= 0 then fields:refuse("n_head", "it must divide n_embd") end
    return {
      vocab_size = fields:size("vocab_size", 50257),
      max_length = fields:size("n_positions", 1024),
      layers = fields:size("n_layer", 12, Fields.MOST_LAYERS),
      heads = heads,
      d_model = width,
      d_ff = fields:size("n_inner", 4 * width),
      dropout = fields:number("resid_pdrop", 0.1, 1),
      eps = fields:number("layer_norm_epsilon", 1e-5),
      activation = fields:choice("activation_function", "gelu_new", Fields.ACTIVATIONS),
      bias = not fields:flag("luatrain_zero_biases", false),
    }
  end,

  write = function(config)
    local grouped = (config.kv_heads or config.heads) ~= config.heads
    if (config.positions or "learned") ~= "learned" or grouped or config.window then return nil end
    local dropout = config.dropout or 0
    return {
      model_type = "gpt2",
      architectures = { "GPT2LMHeadModel" },
      vocab_size = config.vocab_size,
      n_positions = config.max_length,
      n_layer = config.layers,
      n_head = config.heads,
      n_embd = config.d_model,
      n_inner = config.d_ff,
      resid_pdrop = dropout,
      embd_pdrop = dropout,
      attn_pdrop = dropout,
      layer_norm_epsilon = config.eps or 1e-5,
      activation_function = ACTIVATION_NAMES[config.activation or "gelu"],
      luatrain_zero_biases = config.bias == false,
    }
  end,

  own_name = function(stored)
    if stored:find("%.attn%.bias$") or stored:find("%.attn%.masked_bias$") then return nil end
    return stored == "lm_head.weight" and "wte.weight" or (stored:gsub("^transformer%.", ""))
  end,

  stored_name = function(name)
    return "transformer." .. name
  end,

  fuller = function(config)
    return config.bias == false and setmetatable({ bias = true }, { __index = config }) or nil
  end,
}
