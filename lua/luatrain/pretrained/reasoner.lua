---The chain-of-thought model, which `transformers` does not have.
---@type luatrain.Family
return {
  module = "luatrain.models.reasoner",
  checksum = "1d1992331d96d5",
  released_checksums = { ["0eb186898b600e"] = true },
}
