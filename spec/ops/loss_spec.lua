local lt = require("luatrain")
local support = require("spec.support")
local tensors = require("spec.support.tensors")

describe("the loss", function()
  support.each_isa(function()
    it("is the mean of -log p over the scored rows", function()
      local logits = lt.tensor({ { 1, 3 }, { 5, 5 }, { 7, 1 } }):log()
      local loss = lt.cross_entropy(logits, lt.tensor({ 1, 0, -1 }, "i64"))
      assert.tensors_close(-(math.log(0.75) + math.log(0.5)) / 2, loss)
    end)

    it("caps the logits, with smoothing too, as the generic ops do", function()
      for dtype, tolerance in pairs({ f32 = 1e-5, bf16 = 1e-2 }) do
        local logits, targets =
          (tensors.maker(1)(3, 37) * 3):to(dtype), lt.tensor({ 36, -1, 0 }, "i32")
        local x, y = logits:clone():requires_grad_(), logits:to("f32"):clone():requires_grad_()
        local fused = lt.cross_entropy(x, targets, { smoothing = 0.1, logit_cap = 2 })
        local plain = lt.cross_entropy((y / 2):tanh() * 2, targets, { smoothing = 0.1 });
        (fused + plain):backward()
        assert.tensors_close(plain, fused, 1e-5)
        assert.tensors_close(y.grad, x.grad, tolerance / 10)
      end
    end)

    it("normalises rows as the definitions say", function()
      local x, gain = tensors.maker(1)(3, 37), lt.full({ 37 }, 2)
      local centred = x - x:mean(2, true)
      local expected = centred * ((centred * centred):mean(2, true) + 1e-5):rsqrt() * 2 + 2
      assert.tensors_close(expected, lt.layer_norm(x, gain, gain), 1e-5)
      assert.tensors_close(
        x * ((x * x):mean(2, true) + 1e-6):rsqrt() * 2,
        lt.rms_norm(x, gain),
        1e-5
      )
    end)
  end)

  local function gradients(combine, fused)
    local make = tensors.maker(2)
    local hidden, weight = make(5, 7):requires_grad_(), make(11, 7):requires_grad_()
    local targets = lt.tensor({ 0, 10, -1, 4, 4 }, "i32")
    local loss = fused and lt.linear_cross_entropy(hidden, weight, nil, targets)
      or lt.cross_entropy(hidden:matmul(weight:transpose()), targets)
    combine(loss, weight):backward()
    return lt.cat({ hidden.grad:reshape(-1), weight.grad:reshape(-1), loss:detach():reshape(1) })
  end

  for name, combine in pairs({
    ["as it is"] = "return ...",
    ["when it is scaled"] = "return ... * 3",
    ["when another is added"] = "local loss, weight = ...; return loss + weight:mul(weight):sum()",
    ["when it is read first"] = "local loss = ...; loss:item(); return loss",
  }) do
    it("of a projection has the right value and gradients " .. name, function()
      assert.tensors_close(gradients(load(combine), false), gradients(load(combine), true), 1e-5)
    end)
  end

  it("is the same in several blocks of rows", function()
    lt.seed(1)
    local hidden, weight = lt.randn(130, 2):requires_grad_(), lt.randn(300000, 2):requires_grad_()
    local targets = lt.range(1, 130) * 2000
    local whole = lt.linear_cross_entropy(hidden, weight, nil, targets, { scale = 1 })
    whole:backward()
    local expected, parts = lt.cat({ hidden.grad, weight.grad:narrow(1, 1990, 20) }), 0
    hidden.grad, weight.grad = nil, nil
    for first = 1, 130, 65 do
      local part = lt.linear_cross_entropy(
        hidden:narrow(1, first, 65),
        weight,
        nil,
        targets:narrow(1, first, 65),
        { scale = 1 }
      )
      part:backward()
      parts = parts + part:item()
    end
    assert.tensors_close(parts, whole, 1e-5)
    assert.tensors_close(expected, lt.cat({ hidden.grad, weight.grad:narrow(1, 1990, 20) }), 1e-3)
  end)

  it("refuses a cap that is not a positive number", function()
    assert.raises("logit_cap must be a positive number", function()
      tensors.gpt2({ logit_cap = -1 }):loss(lt.data.batch({ { 1, 2 } }))
    end)
  end)

  it("passes a gradient to a scale, as rotary does to frequencies and full to a value", function()
    local make, targets = tensors.maker(3), lt.tensor({ 0, 3, 1 }, "i32")
    local hidden, head = make(3, 8), make(4, 8)
    lt.gradcheck(function(scale)
      return lt.linear_cross_entropy(hidden, head, nil, targets, { scale = scale })
        + lt.cross_entropy(hidden, targets, { scale = scale })
        + lt.full({ 2, 2 }, scale):sum()
    end, { make(1) })
    lt.gradcheck(function(x, frequencies)
      return lt.rotary(x, targets, frequencies)
    end, { hidden, make(2) })
  end)

  it("names a target beyond the vocabulary", function()
    assert.raises("the target 9 is beyond the vocabulary of 3", function()
      lt.cross_entropy(lt.ones(1, 3), lt.tensor({ 9 }, "i32"))
    end)
  end)

  it("weighs tokens equally: 1 token at loss 4 and 9 at loss 1 make 1.3", function()
    local Fixed = lt.nn.class("Fixed", lt.nn.LanguageModel)
    function Fixed.forward(_, tokens) -- token 1 is followed by a loss of 4, and token 0 by one of 1
      return (tokens * 3 + 1):exp():sub(1):log():unsqueeze(2)
    end
    function Fixed.head()
      return lt.tensor({ { 0 }, { 1 } })
    end
    local data = lt.data.list({ { 1, 0 }, { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 } })
    local total = 0
    for _, batch in ipairs((lt.data.Loader(data, { batch_size = 1, grad_accum = 2 }):next())) do
      total = total + Fixed():loss(batch):item()
    end
    assert.tensors_close(1.3, total)
  end)

  it("adds nothing for a batch with no scored token, or no rows", function()
    for _, samples in ipairs({ { { ids = { 1, 2 }, unscored = { true, true } } }, {} }) do
      local model = tensors.gpt2({ dropout = 0.1 })
      local loss = model:loss(lt.data.batch(samples))
      loss:backward()
      assert.equal(0, loss:item())
      assert.equal(0, lt.optim.AdamW(model:parameters()):clip(1):item())
    end
  end)
end)

describe("a projected loss inside a recomputed block", function()
  it("has its value and its gradient", function()
    local make, results = require("spec.support.tensors").maker(3), {}
    local x, weight = make(4, 3):requires_grad_(), make(5, 3)
    local function doubled(rows)
      return lt.linear_cross_entropy(rows, weight, nil, lt.tensor({ 0, 4, 2, 2 }, "i32")) * 2
    end
    for i, call in ipairs({ require("luatrain.autograd.recompute"), lt.scope }) do
      local loss = call(doubled, x)
      loss:backward()
      results[i], x.grad = lt.cat({ loss:reshape(1), x.grad:reshape(-1) }):totable(), nil
    end
    assert.same(results[2], results[1])
  end)
end)
