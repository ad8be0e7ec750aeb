---LoRA (Hu et al. 2021): a linear layer's weight W acts as W + scale B A, with thin B and A.
local BEFORE_ACTIVATION = require("luatrain.nn.linear").BEFORE_ACTIVATION
local Module = require("luatrain.nn.module")
local core = require("luatrain._core")
local errors = require("luatrain.util.errors")
local initial = require("luatrain.nn.initial")
local linear = require("luatrain.ops.linear")
local parameter = require("luatrain.nn.parameter")

local lora = {}

---@alias luatrain.LoraSettings { rank: integer, alpha: number, targets: string }

---Wraps a Linear, its `_base`, whose parameters keep their names and whose fields show through.
---@class luatrain.Lora: luatrain.Module
---@field _base luatrain.Module
---@field _scale number
---@field lora_a Tensor [rank, inputs]
---@field lora_b Tensor [outputs, rank]
local Lora = Module._class("Lora")
Lora._wraps = true

---@param self luatrain.Lora
---@param key any
---@return any
function Lora.__index(self, key)
  local value = Lora[key]
  if value == nil then return self._base[key] end
  return value
end

---@param self luatrain.Lora
---@param key any
---@param value any
function Lora.__newindex(self, key, value)
  local is_own = Lora[key] ~= nil or tostring(key):find("^_")
  rawset(is_own and self or self._base, key, value)
end

---@param x Tensor
---@return Tensor
function Lora:forward(x, ...)
  local y = self._base:_project(x) + linear(linear(x, self.lora_a) * self._scale, self.lora_b)
  local activation = ... ~= BEFORE_ACTIVATION and self._base.activation
  return activation and y[activation](y) or y
end

Lora._gated_forward = Lora.forward

---@return Tensor weight the base's, with the adapter added in
function Lora:merged()
  local change = self.lora_b:detach():matmul(self.lora_a:detach()) * self._scale
  return self.weight:detach() + (self.in_out and change:transpose(1, 2) or change)
end

---The layer's table becomes the wrapper, so all that refers to the layer gets the adapter.
---@param layer luatrain.Module a Linear
---@param settings luatrain.LoraSettings
local function wrap(layer, settings)
  local base = setmetatable({}, getmetatable(layer))
  for key, value in pairs(layer) do
    if key ~= "training" and not tostring(key):find("^_") then
      base[key], layer[key] = value, nil
    end
  end
  local inputs = base.weight:size(base.in_out and 1 or 2)
  layer._base, layer._scale = base, settings.alpha / settings.rank
  layer.lora_a = parameter.new({ settings.rank, inputs }, initial.uniform(inputs ^ -0.5))
  layer.lora_b = parameter.new({ base.weight:numel() / inputs, settings.rank }) -- so nothing changes yet
  setmetatable(layer, Lora)
end

---@param name string a parameter's
---@return boolean
function lora.is_adapter(name)
  return name:find("%f[^.%z]lora_[ab]$") ~= nil
end

---Gives adapters to the linear layers whose names match.
---@param model luatrain.Module
---@param settings luatrain.LoraSettings
function lora.adapt(model, settings)
  local head, names, count = model:_head(), {}, 0
  model:_walk(function(layer, path)
    if core.is_tensor(layer) or layer._class_name ~= "Linear" or rawequal(layer.weight, head) then
      return
    end
    names[#names + 1] = path
    local valid, matches = pcall(string.find, path, settings.targets)
    if not (valid and matches) then return end
    wrap(layer, settings)
    count = count + 1
  end)
  if count == 0 then
    local format =
      "--lora_targets %s matches no linear layer. It is a Lua pattern for names such as %s."
    errors.user(format, settings.targets, names[1] or "h.0.attn.c_attn")
  end
  model._lora = settings
  model:_name_parts()
end

---A module named `head` that gives no logits of tokens, such as a classifier's, starts untrained.
---@param model luatrain.Module
---@return Tensor[] parameters
local function task_head(model)
  local weight = type(model.head) == "table" and model:_head()
  local is_new = weight and core.size(weight, 1) ~= (model.config and model.config.vocab_size)
  return is_new and model.head:parameters() or {}
end

---Adapts a model, unless it came adapted from a checkpoint, and freezes all but its adapters and
---a task's head.
---@param model luatrain.Module
---@param opt { lora: integer, lora_alpha: number?, lora_targets: string? }
function lora.prepare(model, opt)
  local own = model._lora
  if not own then
    local alpha = opt.lora_alpha or (2 * opt.lora)
    lora.adapt(model, { rank = opt.lora, alpha = alpha, targets = opt.lora_targets or "" })
  elseif
    own.rank ~= opt.lora
    or own.alpha ~= (opt.lora_alpha or own.alpha)
    or own.targets ~= (opt.lora_targets or own.targets)
  then
    errors.user(
      "the model has other adapters, of rank %d. Merge them with `export` first.",
      own.rank
    )
  end
  local tensors, names = model:parameters()
  for i, tensor in ipairs(tensors) do
    core.info(tensor).tracked = lora.is_adapter(names[i])
  end
  for _, tensor in ipairs(task_head(model)) do
    core.info(tensor).tracked = true
  end
end

---@param model luatrain.Module
---@return table<Tensor, luatrain.Lora> layers the adapted ones, by their weights
function lora.layers(model)
  local layers = {}
  model:_walk(function(layer)
    if not core.is_tensor(layer) and getmetatable(layer) == Lora then
      layers[layer.weight] = layer
    end
  end)
  return layers
end

return lora
