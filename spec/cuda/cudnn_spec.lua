local cuda = require("spec.cuda.support")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local support = require("spec.support")
local training = require("spec.support.training")

local function version(env)
  return training.run(nil, "--version", cuda.options(env)).stdout:match("\ncudnn: ([^\n]*)")
end

if not cuda.available or not (version() or ""):find("^%d") then
  return pending("these specs need cuDNN")
end

local emulated = cuda.real and pending or it

-- See spec/cuda/cudnn.lua for the shapes.
local function run(how, shapes, env)
  local listed = {}
  for i, shape in ipairs(shapes) do
    listed[i] = { sizes = { unpack(shape) } }
    for name, value in pairs(shape) do
      if type(name) == "string" then listed[i][name] = value end
    end
  end
  local file = host.root .. "/spec/cuda/cudnn.lua"
  local result = cuda.run(("dofile(%q).%s(%q)"):format(file, how, json.encode(listed)), env)
  return json.decode(result.stdout), result.stderr
end

local function assert_passes(passes, shapes, env)
  local outcomes = run("compare", shapes, env)
  assert.equal(#shapes, #outcomes)
  for i, outcome in ipairs(outcomes) do
    assert.same({ passes = passes, plans = outcome.plans }, outcome, "shape " .. i)
  end
  return outcomes
end

local function column(outcomes, name)
  local values = {}
  for i, outcome in ipairs(outcomes) do
    values[i] = outcome[name]
  end
  return values
end

describe("cuDNN's attention", function()
  it("#gpu cuDNN agrees with the CPU over seeded shapes, forward and backward", function()
    local state = 2024
    local function pick(...)
      state = state * 16807 % 2147483647
      return (select(state % select("#", ...) + 1, ...))
    end
    local shapes = {
      { 2, 128, 3, 3, 64, packed = true, causal = true },
      { 9, 128, 2, 1, 16, causal = true }, -- in two calls, of 8 sequences and of 1
      { 2, 128, 2, 2, 32, extra = 16, skip = 8, window = 128, scale = 0.3 },
    }
    for i = 0, 7 do
      local kv_heads = pick(1, 2)
      shapes[#shapes + 1] = {
        pick(1, 2, 3),
        pick(128, 128, 256),
        kv_heads * (i < 4 and 1 or pick(2, 3)),
        kv_heads,
        pick(32, 64, 80, 128),
        causal = i % 2 == 0,
        packed = i % 4 < 2,
      }
    end
    if cuda.real then -- GPT-2's and a Llama's, where cuDNN may choose other kernels
      table.insert(shapes, { 4, 1024, 12, 12, 64, packed = true, causal = true })
      table.insert(shapes, { 1, 2048, 8, 2, 128, causal = true })
    end
    assert_passes(2, shapes)
  end)

  it("#gpu cuDNN shares its log-sums with the tiled kernels, in both directions", function()
    assert_passes(1, {
      { 3, 128, 2, 1, 32, causal = true, only = "forward" },
      { 3, 128, 2, 1, 32, causal = true, only = "backward" },
    })
  end)

  it("#gpu cuDNN serves GPT-2 and Llama, with the gradients of the other kernels", function()
    local code = [[
      lt.machine.use({ dtype = "bf16" })
      local core, tokens = require("luatrain._core"), {}
      local config = { vocab_size = 16, max_length = 128, layers = 1, heads = 2, kv_heads = 1,
        head_size = 16, d_model = 32, d_ff = 32, eps = 1e-5, rotary_base = 1e4 }
      for i = 1, 129 do tokens[i] = i * i % 13 end
      for _, name in ipairs({ "gpt2", "llama" }) do
        local model, grads = require("luatrain.models." .. name)(config), { {}, {} }
        local optimizer = lt.optim.AdamW((model:parameters()), { lr = 0.1 })
        for turn, on in ipairs({ true, false }) do
          core.gpu_set("cudnn", on)
          optimizer:zero_grad()
          model:loss(lt.data.batch({ { ids = tokens } })):backward({ sync = true })
          for i, parameter in ipairs((model:parameters())) do
            grads[turn][i] = parameter.grad:reshape(-1):clone()
          end
        end
        local gap = (lt.cat(grads[1]) - lt.cat(grads[2])):norm() / lt.cat(grads[2]):norm()
        print(core.gpu_cudnn().passes, gap:item() < 0.01)
      end
    ]]
    assert.equal("2\ttrue\n4\ttrue\n", cuda.run(code).stdout)
  end)

  it("leaves to the other kernels what it cannot do, and plans nothing for that", function()
    local outcomes = assert_passes(0, {
      { 1, 128, 1, 1, 32, dtype = "f32" },
      { 1, 128, 1, 1, 32, biased = true },
      { 1, 128, 1, 1, 32, p = 0.2 },
      { 1, 128, 1, 1, 32, window = 127 },
      { 1, 128, 1, 1, 32, scale = -0.2 },
      { 1, 128, 1, 1, 8 },
      { 1, 128, 1, 1, 32, extra = 4 },
      { 1, 128, 1, 1, 32, extra = 8, skip = 4 },
      { 1, 130, 1, 1, 32, causal = true },
      { { 128, 5 }, 128, 1, 1, 32, causal = true },
      { 2, 128, 1, 1, 32, key_sizes = { 128, 9 } },
    })
    assert.equal(0, math.max(unpack(column(outcomes, "plans"))))
  end)

  it("builds one plan for each pass of a shape, whatever the scale", function()
    local shape, other = { 1, 128, 1, 1, 32 }, { 1, 128, 1, 1, 32, scale = 0.4 }
    assert.same({ 2, 0, 0 }, column(assert_passes(2, { shape, shape, other }), "plans"))
  end)

  it("#gpu cuDNN repeats bit for bit", function()
    local length = cuda.real and 2048 or 128
    local code = ([[
      lt.machine.use({ dtype = "bf16" })
      local x, grads = lt.randn(2 * %d, 4 * 64):requires_grad_(), {}
      local sequences = require("luatrain.tensor.packing").new({ %d, %d })
      for i = 1, 2 do
        local y = lt.attention(x, { heads = 2, kv_heads = 1, sequences = sequences });
        (y * y):sum():backward()
        grads[i], x.grad = x.grad:clone(), nil
      end
      print(grads[1]:ne(grads[2]):sum():item(), require("luatrain._core").gpu_cudnn().passes)
    ]]):format(length, length, length)
    assert.equal("0\t4\n", cuda.run(code).stdout)
  end)

  it("#gpu cuDNN stays in bounds under wrong spans, which are reported", function()
    local code = [[
      lt.machine.use({ dtype = "bf16" })
      local sequences = require("luatrain.tensor.packing").new({ 128, 128 })
      sequences.starts = lt.tensor({ 0, 1000000 }, "i32")
      local y = lt.attention(lt.ones(256, 96), { heads = 1, sequences = sequences })
      print(require("luatrain._core").gpu_cudnn().passes, pcall(y.to, y, "cpu"))
    ]]
    local printed = cuda.run(code, { LUATRAIN_NO_POOL = "1" }).stdout
    assert.matches("^1\tfalse\t.*the sequences do not cover the queries", printed)
  end)

  emulated("needs few plans for batches whose shapes keep changing", function()
    local shapes = {}
    for i = 1, 64 do
      shapes[i], shapes[64 + i] = { i, 128, 1, 1, 16 }, { 1, 32 * i, 1, 1, 32 }
    end
    local plans = 0
    for _, outcome in ipairs((run("launch", shapes, { EMULATOR_TRACE = "1" }))) do
      plans = plans + outcome.plans
    end
    -- The counts are 1 to 8, then four in each doubling; so are the lengths, in units of 128.
    assert.equal(2 * (8 + 3 * 4) + 2 * (8 + 4), plans)
  end)

  emulated("cuts a backward pass to fit a 64th of the device's memory", function()
    -- That leaves 1 MiB, and the gradient of a head's scores takes 128 KiB at a length of 256.
    local outcomes = run("compare", {
      { 3, 256, 4, 2, 16, causal = true, packed = true }, -- 2 sequences, and then 1
      { 2, 256, 12, 6, 16, causal = true, packed = true }, -- 3 key heads at a time
      { 1, 256, 9, 1, 32 }, -- too large
    }, { EMULATOR_MEGABYTES = "127", LUATRAIN_NO_POOL = "1" })
    local expected = { passes = 2, plans = 3 }
    assert.same({ expected, { passes = 2, plans = 2 }, { passes = 1, plans = 1 } }, outcomes)
  end)

  emulated("does not ask twice for a shape that was refused", function()
    local shape, refusal =
      { 1, 128, 1, 1, 32 }, "CUDNN_STATUS_NOT_SUPPORTED: no engine takes this graph"
    assert.same(
      { { passes = 0, plans = 2, refusal = refusal }, { passes = 0, plans = 0, refusal = refusal } },
      (run("compare", { shape, shape }, { EMULATOR_FAULT = "cudnn refusal" }))
    )
  end)
end)

describe("the stand-in for cuDNN", function()
  emulated("refuses a call with unsound memory", function()
    local code, count = ("dofile(%q).try(true)"):format(host.root .. "/spec/cuda/cudnn.lua"), 0
    for name, outcome in cuda.run(code).stdout:gmatch("([^\n]*): (%a+)\n") do
      assert.equal(name:find("^sound") and "taken" or "refused", outcome, name)
      count = count + 1
    end
    assert.equal(8, count)
  end)
end)

describe("the check of cuDNN at the start", function()
  local function start(env)
    env.LUATRAIN_GPU_CHECK = "1"
    local code = [[
      lt.machine.use({ dtype = "bf16" })
      local core = require("luatrain._core")
      local before = core.gpu_cudnn().passes
      local sequences = require("luatrain.tensor.packing").new({ 128 })
      local y = lt.attention(lt.ones(128, 96), { heads = 1, sequences = sequences })
      print(before, core.gpu_cudnn().passes - before, y:to("f32"):mean():item())
    ]]
    local result = cuda.run(code, env)
    return result.stdout, result.stderr
  end

  it("#gpu the check goes through cuDNN, and leaves it on", function()
    local printed, said = start({})
    assert.equal("2\t1\t1\n", printed)
    assert.not_matches("cuDNN", said)
  end)

  it("is skipped under LUATRAIN_GPU_WITHOUT", function()
    assert.equal("0\t0\t1\n", (start({ LUATRAIN_GPU_WITHOUT = "cudnn" })))
  end)

  for fault, reason in pairs({
    gradient = "result 2 in bf16 is off",
    call = "CUDNN_STATUS_INTERNAL_ERROR: a planted fault",
    start = "CUDNN_STATUS_INTERNAL_ERROR: a planted fault",
    refusal = "no engine takes this graph",
  }) do
    emulated("gives way with a warning for a planted fault: " .. fault, function()
      local printed, said = start({ EMULATOR_FAULT = "cudnn " .. fault })
      assert.matches("^%d\t0\t1\n$", printed)
      assert.matches("cuDNN's attention .*" .. reason, said)
    end)
  end

  it("notes a machine without cuDNN, as --version does", function()
    local env = { LUATRAIN_CUDNN = fs.join(support.temp_folder(), "gone.so") }
    assert.matches("^not used: .*gone%.so: cannot open", version(env))
    local printed, said = start(env)
    assert.equal("0\t0\t1\n", printed)
    assert.matches("attention is slower without cuDNN %(.*gone%.so", said)
  end)

  emulated("does not use a cuDNN that is too old, or another library", function()
    assert.equal("9.12.0", version({ EMULATOR_CUDNN_VERSION = "91200" }))
    local old = version({ EMULATOR_CUDNN_VERSION = "91002" })
    assert.equal("not used: version 9.10.2 is older than 9.12.0", old)
    assert.matches("undefined symbol: cudnnGetVersion", version({ LUATRAIN_CUDNN = "libm.so.6" }))
  end)
end)
