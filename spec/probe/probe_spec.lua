local GPT2 = require("luatrain.models.gpt2")
local fs = require("luatrain.io.fs")
local json = require("luatrain.io.json")
local lt = require("luatrain")
local training = require("spec.support.training")

describe("hooks", function()
  it("see a module's output and its gradient, and keep them", function()
    local layer, seen = lt.nn.Linear(2, 2), {}
    local remove = layer:hook({
      output = function(y)
        seen[#seen + 1] = y + 1
      end,
      gradient = function(dy)
        seen[#seen + 1] = dy
      end,
    })
    local function step()
      local y = layer(lt.ones(1, 2));
      (y * lt.tensor({ 2, 3 }) + y):sum():backward()
    end
    lt.scope(step)
    remove()
    lt.scope(step)
    assert.equal(2, #seen)
    assert.tensors_close(layer.weight:sum(2) + layer.bias + 1, seen[1][1])
    assert.same({ { 3, 4 } }, seen[2]:totable())
  end)

  it("run once a pass when blocks are recomputed", function()
    local config = { vocab_size = 5, max_length = 4, layers = 2, heads = 1, d_model = 4 }
    local model, calls = lt.dist.parallel(GPT2(config), { recompute = true }), {}
    local function note(_, name)
      calls[#calls + 1] = name
    end
    model.h[2].attn:hook({ output = note, gradient = note })
    model:loss(lt.data.batch({ { 1, 2, 3 } })):backward()
    assert.same({ "h.1.attn", "h.1.attn" }, calls)
  end)
end)

describe("finding a NaN", function()
  it("names the op, the pass and the line", function()
    assert.raises("the forward pass of log made a NaN, at ", function()
      lt.find_nan(function()
        return (lt.ones(2) - 2):log():exp()
      end)
    end)
    assert.raises("the backward pass of sqrt made a NaN", function()
      lt.find_nan(function()
        (lt.zeros(2):requires_grad_():sqrt() * 0):sum():backward()
      end)
    end)
    assert.equal(-math.huge, lt.find_nan(lt.zeros(1).log, lt.zeros(1)):item())
    assert.equal(0, (lt.ones(1) - 2):log():isfinite():item())
  end)

  it("names the module in a run", function()
    local folder = training.folder()
    local result = training.tiny(folder, "--lr 1e30 --warmup_steps 0 --find_nan", { status = 1 })
    assert.matches("pass of %w+ made a NaN[^\n]* in h%.0%.", result.stderr)
  end)
end)

describe("--profile", function()
  it("counts each op, writes a trace, and changes no weight", function()
    local plain, folder = training.folder(), training.folder()
    training.tiny(plain, "--max_steps 5")
    local result = training.tiny(folder, "--max_steps 5 --profile")
    assert.equal(training.weights(plain), training.weights(folder))
    training.says("on average over 3", result)
    assert.matches("\nlinear backward +8 +[%d.]+ +[%d.]+%% +[%d.]+ +[%d.]+\n", result.stderr)
    local counts = {}
    for _, event in ipairs(json.decode(fs.read(folder .. "/run/profile.json")).traceEvents) do
      assert.is_true(event.ph == "X" and event.ts >= 0 and event.dur >= 0)
      counts[event.cat .. event.name] = (counts[event.cat .. event.name] or 0) + 1
    end
    assert.same({ 3 * 2, 3 * (8 * 3 + 3) }, { counts.opattention, counts.kernelmatmul })
  end)
end)
