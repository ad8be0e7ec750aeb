---LoRA (Hu et al. 2021): a linear layer's weight W acts as W + scale B A, with thin B and A.
local core = require("luatrain._core")
local errors = require("luatrain.util.errors")
local initial = require("luatrain.nn.initial")
local linear = require("luatrain.ops.linear")
local parameter = require("luatrain.nn.parameter")

local lora = {}

---@alias luatrain.LoraSettings { rank: integer, alpha: number, targets: string }

---@param name string a parameter's
---@return boolean
function lora.is_adapter(name)
  return name:find("%f[^.%z]lora_[ab]$") ~= nil
end

---Gives adapters to the linear layers whose names match. B starts at 0, so nothing changes yet.
---@param model luatrain.Module
---@param settings luatrain.LoraSettings
function lora.adapt(model, settings)
  local head, names, count = model.head and model:head(), {}, 0
  model:_walk(function(layer, path)
    if core.is_tensor(layer) or layer._class_name ~= "Linear" or rawequal(layer.weight, head) then
      return
    end
    names[#names + 1] = path
    local valid, matches = pcall(string.find, path, settings.targets)
    if not (valid and matches) then return end
    local inputs = layer.weight:size(layer.in_out and 1 or 2)
    layer.lora_a = parameter.new({ settings.rank, inputs }, initial.uniform(inputs ^ -0.5))
    layer.lora_b = parameter.new({ layer.weight:numel() / inputs, settings.rank })
    layer._lora_scale, count = settings.alpha / settings.rank, count + 1
  end)
  if count == 0 then
    local format =
      "--lora_targets %s matches no linear layer. It is a Lua pattern for names such as %s."
    errors.user(format, settings.targets, names[1] or "h.0.attn.c_attn")
  end
  model._lora = settings
  model:_name_parts()
end

---Adapts a model, unless it came adapted from a checkpoint, and freezes all but its adapters.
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
end

---@param layer luatrain.Module an adapted Linear
---@param x Tensor
---@param activation? luatrain.Activation
---@return Tensor
function lora.forward(layer, x, activation)
  local y = linear(x, layer.weight, layer.bias, { in_out = layer.in_out })
    + linear(linear(x, layer.lora_a) * layer._lora_scale, layer.lora_b)
  return activation and y[activation](y) or y
end

---@param model luatrain.Module
---@return table<Tensor, luatrain.Module> layers the adapted ones, by their weights
function lora.layers(model)
  local layers = {}
  model:_walk(function(layer)
    if not core.is_tensor(layer) and layer._lora_scale then layers[layer.weight] = layer end
  end)
  return layers
end

---Under full sharding, every rank must call it.
---@param layer luatrain.Module
---@return Tensor weight with the adapter added in
function lora.merged(layer)
  local unit = core.info(layer.lora_a).unit
  if unit then unit:gather() end
  local change = layer.lora_b:detach():matmul(layer.lora_a:detach()) * layer._lora_scale
  if unit and unit ~= core.info(layer.weight).unit then unit:release() end
  return layer.weight:detach() + (layer.in_out and change:transpose(1, 2) or change)
end

return lora
