---T5 in Hugging Face's layout.
local Fields = require("luatrain.pretrained.fields")

local PROJECTIONS = {
  relu = { "relu", false },
  gelu = { "gelu_erf", false },
  ["gated-gelu"] = { "gelu", true },
  ["gated-relu"] = { "relu", true },
  ["gated-silu"] = { "silu", true },
}
local FIRST_ATTENTION = "block.0.layer.0.SelfAttention."

---@type luatrain.Family
return {
  module = "luatrain.models.t5",
  checksum = "1b452ad77af3eb",
  released_checksums = { ["1ce0db7a84ef53"] = true },

  read = function(fields)
    local projection = fields:choice("feed_forward_proj", "relu", PROJECTIONS)
    local layers = fields:size("num_layers", 6, Fields.MOST_LAYERS)
    local config = {
      vocab_size = fields:size("vocab_size", 32128),
      layers = layers,
      decoder_layers = fields:size("num_decoder_layers", layers, Fields.MOST_LAYERS),
      heads = fields:size("num_heads", 8),
      head_size = fields:size("d_kv", 64),
      d_model = fields:size("d_model", 512),
      d_ff = fields:size("d_ff", 2048),
      activation = projection[1],
      gated = projection[2],
      -- Recent versions of `transformers` write the second, and call every head tied.
      tied = fields:flag("tie_word_embeddings", true),
      scaled = fields:flag("scale_decoder_outputs", fields:flag("tie_word_embeddings", true)),
      start_token = fields:number("decoder_start_token_id", 0),
      dropout = fields:number("dropout_rate", 0.1, 1),
      eps = fields:number("layer_norm_epsilon", 1e-6),
      buckets = fields:size("relative_attention_num_buckets", 32),
      max_distance = fields:size("relative_attention_max_distance", 128),
    }
    if config.buckets < 4 or config.max_distance * 2 <= config.buckets then
      fields:refuse(
        "relative_attention_num_buckets",
        "it must be from 4 to twice the greatest distance"
      )
    end
    return config
  end,

  complete_config = function(config, differ)
    config.tied = config.tied and not differ("lm_head.weight", "shared.weight")
  end,

  write = function(config)
    local name
    for key, projection in pairs(PROJECTIONS) do
      if projection[1] == config.activation and projection[2] == (config.gated or false) then
        name = key
      end
    end
    return name
        and config.tied == config.scaled
        and {
          model_type = "t5",
          architectures = { "T5ForConditionalGeneration" },
          is_encoder_decoder = true,
          vocab_size = config.vocab_size,
          num_layers = config.layers,
          num_decoder_layers = config.decoder_layers or config.layers,
          num_heads = config.heads,
          d_kv = config.head_size,
          d_model = config.d_model,
          d_ff = config.d_ff,
          feed_forward_proj = name,
          tie_word_embeddings = config.tied,
          scale_decoder_outputs = config.scaled,
          decoder_start_token_id = config.start_token,
          pad_token_id = not config.published and config.start_token or nil,
          dropout_rate = config.dropout or 0,
          layer_norm_epsilon = config.eps or 1e-6,
          relative_attention_num_buckets = config.buckets or 32,
          relative_attention_max_distance = config.max_distance or 128,
        }
      or nil
  end,

  own_name = function(stored, config)
    if stored:find("EncDecAttention%.relative_attention_bias") then return nil end -- never used
    local is_copy = stored:find("%.embed_tokens%.weight$")
      or (stored == "lm_head.weight" and config.tied)
    return is_copy and "shared.weight" or (stored:gsub(FIRST_ATTENTION .. "(relative_)", "%1"))
  end,

  stored_name = function(name)
    return (name:gsub("relative_attention_bias", FIRST_ATTENTION .. "%0"))
  end,
}
