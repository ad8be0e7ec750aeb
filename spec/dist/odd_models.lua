-- Run by parallel_spec.lua on two ranks. Prints each mode that gives the weights worked out by hand.
local lt = require("luatrain")

local Scale = lt.nn.class("Scale")
function Scale:init(value)
  self.factor, self.frozen = lt.nn.parameter(lt.tensor({ value })), lt.nn.parameter(lt.ones(1))
end
function Scale:forward(x)
  return x * self.factor * self.frozen
end

local Model = lt.nn.class("Model")
function Model:init()
  self.blocks, self.extra, self.unused = { Scale(2), Scale(3) }, lt.nn.parameter({ 1 }), Scale(7)
end
function Model:forward(x)
  local y = self.blocks[2](self.blocks[2](self.blocks[1](x)))
  return (lt.dist.rank == 1 and y + self.extra or y):sum()
end

for _, mode in ipairs({ "plain", "shard_optimizer", "fsdp" }) do
  local model = lt.dist.parallel(Model(), { [mode] = true, freeze = "frozen" })
  local optimizer = lt.optim.SGD(model:parameters(), { lr = 1 })
  for _ = 1, 2 do
    model(lt.tensor({ lt.dist.rank + 1 })):backward({ sync = true })
  end
  -- The inputs add up to 6, and y = a b^2 x: da = 54, db = 72, and extra is used twice.
  local norm = optimizer:clip():item()
  assert(math.abs(norm - math.sqrt(54 ^ 2 + 72 ^ 2 + 4)) < 1e-4, norm)
  optimizer:step()
  local weights =
    { model.blocks[1].factor, model.blocks[2].factor, model.extra, model.unused.factor }
  assert(table.concat(lt.cat(weights):totable(), " ") == "-52 -69 -2 7")
  if lt.dist.rank == 0 then print(mode) end
end
