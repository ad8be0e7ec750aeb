---Llama, Qwen2 and Qwen3 in Hugging Face's layout.
local Fields = require("luatrain.pretrained.fields")

---Recent versions of `transformers` write rope_parameters, and older ones rope_scaling.
---@param fields luatrain.Fields
---@param config table gets the rotary settings
local function read_rotary(fields, config)
  local name = fields:get("rope_parameters") and "rope_parameters" or "rope_scaling"
  if type(fields:get(name, {})) ~= "table" then fields:refuse(name, "it must be an object") end
  local rope = Fields.new(fields:get(name, {}), fields.path .. ": " .. name)
  rope:only({ partial_rotary_factor = 1 })
  config.rotary_base = rope:number("rope_theta", fields:number("rope_theta", 10000))
  local key = rope:get("rope_type") and "rope_type" or "type"
  if rope:choice(key, "default", { default = false, llama3 = true }) then
    config.rotary_scaling = {
      factor = rope:number("factor"),
      low = rope:number("low_freq_factor"),
      high = rope:number("high_freq_factor"),
      length = rope:size("original_max_position_embeddings", config.max_length),
    }
  end
end

---@param config table
---@return string? type the published kind that has these features
local function model_type(config)
  local same_biases = not config.qkv_bias == not config.out_bias
  if config.qk_norm then return same_biases and not config.mlp_bias and "qwen3" or nil end
  if same_biases then return "llama" end
  return config.qkv_bias and not config.mlp_bias and "qwen2" or nil
end

local CLASSES =
  { llama = "LlamaForCausalLM", qwen2 = "Qwen2ForCausalLM", qwen3 = "Qwen3ForCausalLM" }

---@type luatrain.Family
return {
  module = "luatrain.models.llama",
  checksum = "045ca80ce57469",
  released_checksums = { ["15b4c61165f598"] = true },

  read = function(fields)
    fields:only({
      hidden_act = "silu",
      use_sliding_window = false,
      rope_interleaved = false,
      partial_rotary_factor = 1,
    })
    local kind, biased = fields:get("model_type"), fields:flag("attention_bias", false)
    local width, heads = fields:size("hidden_size"), fields:size("num_attention_heads")
    local config = {
      vocab_size = fields:size("vocab_size"),
      max_length = fields:size("max_position_embeddings", 2048),
      layers = fields:size("num_hidden_layers", nil, Fields.MOST_LAYERS),
      heads = heads,
      kv_heads = fields:size("num_key_value_heads", heads),
      head_size = fields:size("head_dim", kind == "qwen3" and 128 or math.floor(width / heads)),
      d_model = width,
      d_ff = fields:size("intermediate_size"),
      eps = fields:number("rms_norm_eps", 1e-6),
      dropout = fields:number("attention_dropout", 0, 1),
      qkv_bias = kind == "qwen2" or biased,
      out_bias = kind ~= "qwen2" and biased,
      mlp_bias = kind == "llama" and fields:flag("mlp_bias", false),
      qk_norm = kind == "qwen3",
      tied = fields:flag("tie_word_embeddings", false),
    }
    if heads % config.kv_heads ~= 0 then
      fields:refuse("num_key_value_heads", "it must divide num_attention_heads")
    end
    if config.head_size % 2 ~= 0 then fields:refuse("head_dim", "it must be even") end
    read_rotary(fields, config)
    return config
  end,

  write = function(config)
    local kind, scaling = model_type(config), config.rotary_scaling
    return kind
      and {
        model_type = kind,
        architectures = { CLASSES[kind] },
        vocab_size = config.vocab_size,
        max_position_embeddings = config.max_length,
        num_hidden_layers = config.layers,
        num_attention_heads = config.heads,
        num_key_value_heads = config.kv_heads or config.heads,
        head_dim = config.head_size or (config.d_model / config.heads),
        hidden_size = config.d_model,
        intermediate_size = config.d_ff or (4 * config.d_model),
        rms_norm_eps = config.eps or 1e-6,
        attention_dropout = config.dropout or 0,
        attention_bias = config.out_bias or false,
        mlp_bias = config.mlp_bias or false,
        tie_word_embeddings = config.tied or false,
        rope_theta = config.rotary_base or 10000,
        rope_scaling = scaling and not (config.published or {}).rope_parameters and {
          rope_type = "llama3",
          factor = scaling.factor,
          low_freq_factor = scaling.low,
          high_freq_factor = scaling.high,
          original_max_position_embeddings = scaling.length,
        } or nil,
      }
  end,

  own_name = function(stored, config)
    if stored:find("rotary_emb%.inv_freq$") then return nil end
    if stored == "lm_head.weight" and config.tied then return "embed_tokens.weight" end
    return (stored:gsub("^model%.", ""))
  end,

  stored_name = function(name)
    return name == "lm_head.weight" and name or "model." .. name
  end,
}
