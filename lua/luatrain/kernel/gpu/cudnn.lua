---cuDNN's attention, as a fast path to compare with the CPU.
local Packing = require("luatrain.tensor.packing")
local attention = require("luatrain.ops.attention")
local core = require("luatrain._core")
local log = require("luatrain.util.log")

---@class luatrain.CudnnStatus
---@field built boolean
---@field version? string of the library, once it has loaded
---@field problem? string why it cannot be used at all
---@field refusal? string why it last refused a shape
---@field plans integer shapes that it was asked to plan for
---@field passes integer of attention, forward or backward, that it has run

---@return luatrain.CudnnStatus
local function status()
  return (assert(core.gpu_cudnn()))
end

---@type luatrain.FastPath
return {
  name = "cudnn",
  title = "cuDNN's attention",
  cases = {
    -- There is only one, as cuDNN compiles a kernel for each pass of each case.
    function(make)
      local sequences = Packing.new({ 128, 128 })
      local options = { heads = 4, kv_heads = 2, causal = true, sequences = sequences }
      return attention(make(sequences.rows, (4 + 2 + 2) * 64), options)
    end,
  },
  is_missing = function()
    local now = status()
    if now.built and now.problem then
      log.note(
        "attention is slower without cuDNN (%s). LUATRAIN_CUDNN may name its libcudnn.so.9.",
        now.problem
      )
    end
    return now.problem ~= nil
  end,
  why_not_taken = function()
    local now = status()
    return now.passes < 2 and (now.problem or now.refusal or "it did not run") or nil
  end,
}
