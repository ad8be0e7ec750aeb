-- What the specs of cuDNN's attention run inside luatrain, on the GPU.
local Packing = require("luatrain.tensor.packing")
local cases = require("luatrain.kernel.gpu.cases")
local core = require("luatrain._core")
local ffi = require("ffi")
local json = require("luatrain.io.json")
local lt = require("luatrain")

local cudnn = {}

-- A shape is { sequences or their sizes, length, heads, key heads, head size } and options.
local function case_of(shape)
  local sizes, length, heads, kv_heads, size = unpack(shape)
  if type(sizes) == "number" then
    local count = sizes
    sizes = {}
    for i = 1, count do
      sizes[i] = length
    end
  end
  return function(make)
    local options = setmetatable({ heads = heads, kv_heads = kv_heads }, { __index = shape })
    options.sequences = Packing.new(sizes)
    options.dropout = shape.p and { p = shape.p, key = 7, row_ids = options.sequences.row_ids }
    options.bias = shape.biased and make(heads, 2 * length - 1):to("f32") or nil
    local rows, wide, narrow = options.sequences.rows, heads * size, kv_heads * size
    if shape.key_sizes then -- with unused rows between the sequences
      local lengths = core.from_list(shape.key_sizes, "i32")
      options.keys = { starts = options.sequences.starts, lengths = lengths, longest = length }
    end
    local out
    core.gpu_set("cudnn", shape.only ~= "backward")
    if shape.packed then
      out = lt.attention(make(rows, wide + 2 * narrow), options)
    else
      local q = make(rows, wide + (shape.extra or 0)):narrow(2, 1 + (shape.skip or 0), wide)
      out = lt.attention(q, make(rows, narrow), make(rows, narrow), options)
    end
    core.gpu_set("cudnn", shape.only ~= "forward")
    return out
  end
end

local function report(run, shapes)
  local outcomes = {}
  for i, shape in ipairs(json.decode(shapes)) do
    local named, before = { unpack(shape.sizes) }, core.gpu_cudnn()
    for name, value in pairs(shape) do
      named[name] = value
    end
    local difference = run(case_of(named), shape.dtype or "bf16")
    local after = core.gpu_cudnn()
    outcomes[i] = { passes = after.passes - before.passes, plans = after.plans - before.plans }
    outcomes[i].difference, outcomes[i].refusal = difference, after.refusal
  end
  print(json.encode(outcomes))
end

-- Prints, for each shape, how it differs from the CPU and what cuDNN did for it.
function cudnn.compare(shapes)
  report(function(case, dtype)
    return cases.compare(case, 0, dtype)
  end, shapes)
end

-- The same without the CPU, for where nothing is computed.
function cudnn.launch(shapes)
  lt.machine.use({ dtype = "bf16" })
  report(function(case)
    lt.scope(function()
      local out = case(function(...)
        return core.empty({ ... }, "bf16"):requires_grad_()
      end)
      out:sum():backward()
    end)
  end, shapes)
end

-- Prints which sound and unsound calls the library takes, in planning or in running.
function cudnn.try(running)
  ffi.cdef("const char *emulator_try_cudnn(bool running);")
  io.write(ffi.string(ffi.load(os.getenv("LUATRAIN_GPU_MODULE")).emulator_try_cudnn(running)))
end

return cudnn
