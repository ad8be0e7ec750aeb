local Generator = require("spec.support.generator")
local core = require("luatrain._core")
local lt = require("luatrain")
local support = require("spec.support")
local tensors = require("spec.support.tensors")

local function unfused(fn, ...)
  core.fusions(false)
  local ok, result = pcall(fn, ...)
  core.fusions(true)
  return assert(ok, result) and result
end

describe("a sum that waits for a norm", function()
  it("has the values of its terms at the time of the call", function()
    local gain = lt.ones(2)
    for name, disturb in pairs({
      ["a change in place"] = function(a)
        a:copy_(7)
      end,
      ["a change through a view"] = function(_, b)
        b[1]:copy_(7)
      end,
      ["a release"] = function(a, b)
        core.release(a)
        core.release(b)
        lt.full({ 1, 2 }, 7)
      end,
      ["a drop"] = function(a)
        core.drop(a)
        lt.full({ 1, 2 }, 7)
      end,
      ["another sum"] = function(a)
        return a + a
      end,
      ["a norm that fails"] = function(_, _, sum)
        assert.is_false((pcall(lt.rms_norm, sum, lt.ones(3))))
      end,
    }) do
      local a, b = lt.tensor({ { 1, 2 } }), lt.tensor({ { 2, 2 } })
      local sum = a + b
      disturb(a, b, sum)
      assert.tensors_close(
        { { 3 / 12.5 ^ 0.5, 4 / 12.5 ^ 0.5 } },
        lt.rms_norm(sum, gain, 0),
        1e-6,
        name
      )
      assert.same({ { 3, 4 } }, sum:totable(), name)
    end
  end)

  it("holds no memory that the figures show", function()
    collectgarbage()
    local before = core.memory().used
    lt.scope(function()
      local _ = lt.ones(50, 50) + lt.ones(50, 50)
    end)
    assert.equal(before, core.memory().used)
  end)

  -- A random program of sums, norms and other ops on earlier results. It gives all their values, and
  -- the inputs' gradients.
  local function run_program(seed)
    local generator, make = Generator.new(seed), tensors.maker(seed)
    local width = generator:integer(1, 40)
    local inputs = { make(3, width), make(3, width), make(width) }
    for _, input in ipairs(inputs) do
      input:requires_grad_()
    end
    local values, gain = { inputs[1], inputs[2]:to("bf16") }, inputs[3]
    local function pick()
      return values[math.max(1, #values + 1 - generator:integer(1, 3))]
    end
    for step = 1, 14 do
      local kind, a, b = generator:integer(1, 7), pick(), pick()
      values[#values + 1] = kind <= 2 and a + b
        or kind == 3 and lt.dropout(a, { p = 0.3, key = step }, b)
        or kind == 4 and lt.layer_norm(values[#values], gain, gain)
        or kind == 5 and lt.rms_norm(values[#values], gain)
        or kind == 6 and (a * 0.5):to("bf16")
        or lt.rms_norm(a, gain) + values[#values]
    end
    (values[#values]:sum() + (pick() * pick()):sum()):backward()
    for _, input in ipairs(inputs) do
      values[#values + 1] = input.grad
    end
    for i, value in ipairs(values) do
      values[i] = value:totable()
    end
    return values
  end

  support.each_isa(function()
    it("changes no bit of a random program's values or gradients", function()
      tensors.in_bf16(function()
        for seed = 1, 60 do
          assert.same(unfused(run_program, seed), run_program(seed), "seed " .. seed)
        end
      end)
    end)
  end)
end)

describe("nn.gated", function()
  local function layer(weight, activation)
    local linear = lt.nn.Linear(1, 2, { bias = false, activation = activation })
    linear.weight:detach():copy_(lt.tensor(weight):unsqueeze(2))
    return linear
  end
  local function silu(x)
    return x / (1 + math.exp(-x))
  end
  local EXPECTED = { { silu(2) * 6, silu(-4) * 10 } }

  it("is the product of the two layers, whatever they are", function()
    local x, up = lt.tensor({ { 2 } }), layer({ 3, 5 })
    assert.tensors_close(EXPECTED, lt.nn.gated(layer({ 1, -2 }, "silu"), up, x), 1e-6)
    assert.same({ { 12, 0 } }, lt.nn.gated(layer({ 1, -2 }, "relu"), up, x):totable())
    local function same(y)
      return y
    end
    assert.same({ { 12, 20 } }, lt.nn.gated(same, up, x):totable())
    assert.tensors_close(
      { { silu(2) * 2, silu(-4) * 2 } },
      lt.nn.gated(layer({ 1, -2 }, "silu"), same, x),
      1e-6
    )
  end)

  it("lets a hook see the gate after its activation", function()
    local gate, seen = layer({ 1, -2 }, "silu"), nil
    gate:hook({
      output = function(output)
        seen = output:totable()
      end,
    })
    assert.tensors_close(EXPECTED, lt.nn.gated(gate, layer({ 3, 5 }), lt.tensor({ { 2 } })), 1e-6)
    assert.tensors_close({ { silu(2), silu(-4) } }, seen, 1e-6)
  end)
end)
