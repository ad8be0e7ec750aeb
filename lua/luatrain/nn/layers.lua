---The stock layers. Their parameters have PyTorch's names, shapes and initial distributions.
local Module = require("luatrain.nn.module")
local core = require("luatrain._core")
local index = require("luatrain.ops.index")
local initial = require("luatrain.nn.initial")
local linear = require("luatrain.ops.linear")
local ops = require("luatrain.ops.layers")
local parameter = require("luatrain.nn.parameter")
local random = require("luatrain.tensor.random")

local Linear = Module._class("Linear")

---@class luatrain.LinearSettings: luatrain.LinearOptions
---@field bias? boolean true by default
---@field std? number draws normal weights and a zero bias, in place of uniform ones

---@param inputs integer
---@param outputs integer
---@param settings? luatrain.LinearSettings
function Linear:init(inputs, outputs, settings)
  settings = settings or {}
  self.activation, self.in_out = settings.activation, settings.in_out
  local uniform = not settings.std and initial.uniform(inputs ^ -0.5) or nil
  local shape = self.in_out and { inputs, outputs } or { outputs, inputs }
  self.weight = parameter.new(shape, uniform or initial.normal(settings.std))
  if settings.bias ~= false then self.bias = parameter.new({ outputs }, uniform) end
end

local BEFORE_ACTIVATION = {}

---@param x Tensor
---@return Tensor
function Linear:forward(x, ...)
  local options = ... == BEFORE_ACTIVATION and { in_out = self.in_out } or self
  if self.lora_a then return require("luatrain.nn.lora").forward(self, x, options.activation) end
  return linear(x, self.weight, self.bias, options)
end

local linear_forward = Linear.forward

---`gate(x) * up(x)`. Where `gate` is a Linear with the activation `silu`, this is SwiGLU, and one
---kernel does the activation and the product.
---@param gate luatrain.Module
---@param up luatrain.Module
---@param x Tensor
---@return Tensor
local function gated(gate, up, x)
  local plain = type(gate) == "table" and gate.forward == linear_forward and not gate._hooks
  if not (plain and gate.activation == "silu" and core.fusions()) then return gate(x) * up(x) end
  local before, factor = gate(x, BEFORE_ACTIVATION), up(x)
  local alike = core.is_tensor(factor)
    and core.dtype(factor) == core.dtype(before)
    and table.concat(core.shape(factor), " ") == table.concat(core.shape(before), " ")
  return alike and ops.swiglu(before, factor) or before:silu() * factor
end

local Embedding = Module._class("Embedding")

---@param count integer
---@param width integer
---@param settings? { std: number? } 1 by default
function Embedding:init(count, width, settings)
  self.weight = parameter.new({ count, width }, initial.normal(settings and settings.std or 1))
  core.info(self.weight).is_table = true
end

---@param ids Tensor from 0
---@return Tensor
function Embedding:forward(ids)
  return index.embedding(self.weight, ids)
end

local LayerNorm = Module._class("LayerNorm")

---@param width integer
---@param settings? { eps: number?, bias: boolean? }
function LayerNorm:init(width, settings)
  self.weight, self.eps = parameter.new({ width }, initial.constant(1)), settings and settings.eps
  if not settings or settings.bias ~= false then self.bias = parameter.new({ width }) end
end

---@param x Tensor
---@return Tensor
function LayerNorm:forward(x)
  return ops.layer_norm(x, self.weight, self.bias, self.eps)
end

local RMSNorm = Module._class("RMSNorm")

---@param width integer
---@param settings? { eps: number? }
function RMSNorm:init(width, settings)
  self.weight, self.eps = parameter.new({ width }, initial.constant(1)), settings and settings.eps
end

---@param x Tensor
---@return Tensor
function RMSNorm:forward(x)
  return ops.rms_norm(x, self.weight, self.eps)
end

local Dropout = Module._class("Dropout")

---@param p? number
function Dropout:init(p)
  self.p = p or 0
end

---@param path string
---@param calls table<string, integer>
---@return integer key
local function count_call(path, calls)
  calls[path] = (calls[path] or 0) + 1
  return random.step_key("dropout", path, calls[path])
end

---A fresh mask, or nil if nothing is dropped. With `sequences`, a sample gets the same mask on any
---rank and in any batch.
---@param sequences? luatrain.Packing
---@return luatrain.Mask?
function Dropout:mask(sequences)
  if self.p == 0 or not self.training then return nil end
  if not sequences then return { p = self.p, key = random.next_key() } end
  local key = random.draw(count_call, self._path, sequences.calls)
  return { p = self.p, key = key, row_ids = sequences.row_ids }
end

---residual + dropout(x)
---@param x Tensor
---@param sequences? luatrain.Packing
---@param residual? Tensor
---@return Tensor
function Dropout:forward(x, sequences, residual)
  if core.is_tensor(sequences) then error("Dropout: the residual is its third argument", 0) end
  return ops.dropout(x, self:mask(sequences), residual)
end

return {
  Linear = Linear,
  gated = gated,
  Embedding = Embedding,
  LayerNorm = LayerNorm,
  RMSNorm = RMSNorm,
  Dropout = Dropout,
}
