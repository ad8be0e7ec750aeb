-- Seeded tensors, tiny models and plain reference loops for specs.
local Generator = require("spec.support.generator")
local lt = require("luatrain")

local tensors = {}

-- maker(seed)(3, 4) is a normal f32 tensor.
function tensors.maker(seed)
  local generator = Generator.new(seed)
  return function(...)
    local count = 1
    for _, size in ipairs({ ... }) do
      count = count * size
    end
    return lt.tensor(generator:list(count)):reshape({ ... })
  end
end

-- Calls fn with matrix inputs in bf16.
function tensors.in_bf16(fn)
  lt.machine.use({ dtype = "bf16" })
  local ok, result = pcall(fn)
  lt.machine.use({ dtype = "f32" })
  return ok and result or not ok and error(result, 0) or nil
end

function tensors.gpt2(changes)
  local config = { vocab_size = 23, max_length = 16, layers = 2, heads = 2, d_model = 12 }
  for key, value in pairs(changes or {}) do
    config[key] = value
  end
  lt.seed(1)
  return require("luatrain.models.gpt2")(config)
end

-- Lists of ids below 23, of these lengths.
function tensors.samples(seed, lengths)
  local generator, samples = Generator.new(seed), {}
  for i, length in ipairs(lengths) do
    samples[i] = generator:list(length, function()
      return generator:integer(0, 22)
    end)
  end
  return samples
end

-- Element i of the nth parameter, by name, becomes 0.5 sin(1.7 i + n), as in scripts/oracle.
function tensors.fill_with_sines(model)
  local parameters, names = model:parameters()
  local by_name = {}
  for i, name in ipairs(names) do
    by_name[name] = parameters[i]
  end
  table.sort(names)
  for n, name in ipairs(names) do
    local values = {}
    for i = 1, by_name[name]:numel() do
      values[i] = 0.5 * math.sin(1.7 * (i - 1) + n)
    end
    by_name[name]:detach():copy_(lt.tensor(values):reshape(by_name[name]:shape()))
  end
end

-- All the weights, or all the gradients, as one list.
function tensors.flat(model, field)
  local parts = {}
  for i, parameter in ipairs((model:parameters())) do
    parts[i] = (field and parameter[field] or parameter):detach():reshape(-1)
  end
  return lt.cat(parts):totable()
end

return tensors
