---The chain-of-thought model, which `transformers` does not have.
---@type luatrain.Family
return { module = "luatrain.models.reasoner", checksum = "0eb186898b600e" }
