-- Run by parallel_spec.lua on two ranks. Prints the name of each check that holds.
local lt = require("luatrain")

local Scale = lt.nn.class("Scale")
function Scale:init(value)
  self.factor = lt.nn.parameter(lt.tensor({ value }))
end
function Scale:forward(x)
  return x * self.factor
end

local Stack = lt.nn.class("Stack")
function Stack:init(...)
  self.blocks = { Scale((...)), Scale(select(2, ...)) }
end
function Stack:forward(x)
  return self.blocks[2](self.blocks[1](x))
end

local function say(text)
  if lt.dist.rank == 0 then print(text) end
end

local function weights_of(...)
  local all = {}
  for _, module in ipairs({ ... }) do
    for _, weight in ipairs((module:parameters())) do
      all[#all + 1] = weight
    end
  end
  return all
end

local function values_of(...)
  return table.concat(lt.cat(weights_of(...)):totable(), " ")
end

-- y = a b c x, and the inputs add up to 3: da = 45, db = 30 and dc = 18.
for _, mode in ipairs({ "recompute", "shard_optimizer", "fsdp" }) do
  for _, together in ipairs({ true, false }) do
    local body = lt.dist.parallel(Stack(2, 3), { [mode] = true })
    local head = lt.dist.parallel(Scale(5), { [mode] = true })
    local optimizers = together and { lt.optim.SGD(weights_of(head, body), { lr = 1 }) }
      or { lt.optim.SGD(head:parameters(), { lr = 1 }), lt.optim.SGD(body:parameters(), { lr = 1 }) }
    head(body(lt.tensor({ lt.dist.rank + 1 }))):backward({ sync = true })
    for _, optimizer in ipairs(optimizers) do
      optimizer:step()
    end
    assert(values_of(body, head) == "-43 -27 -13", values_of(body, head))
  end
  say(mode)
end

-- Two optimizers share one model. A zero_grad after a step leaves the other's gradient, which is 6,
-- and one amid the passes leaves a's first 9, but not b's first 6.
for _, mode in ipairs({ "recompute", "shard_optimizer", "fsdp" }) do
  for _, amid in ipairs({ false, true }) do
    local body = lt.dist.parallel(Stack(2, 3), { [mode] = true })
    local first = lt.optim.SGD(body.blocks[1]:parameters(), { lr = 1 })
    local second = lt.optim.SGD(body.blocks[2]:parameters(), { lr = 1 })
    body(lt.tensor({ lt.dist.rank + 1 })):backward({ sync = true })
    if amid then
      second:zero_grad()
      body(lt.tensor({ lt.dist.rank + 1 })):backward({ sync = true })
    end
    first:step()
    first:zero_grad()
    second:step()
    second:zero_grad()
    assert(values_of(body) == (amid and "-16 -3" or "-7 -3"), values_of(body))
  end
end
say("two optimizers")

-- Only rank 1, whose input is 2, uses the head: da = 3 + 30, db = 2 + 20 and dc = 12.
require("luatrain.parallel.layout").any_spread = false
local body, head = lt.dist.parallel(Stack(2, 3)), lt.dist.parallel(Scale(5))
local optimizer = lt.optim.SGD(weights_of(body, head), { lr = 1 })
local y = body(lt.tensor({ lt.dist.rank + 1 }));
(lt.dist.rank == 1 and head(y) or y):backward({ sync = true })
optimizer:step()
assert(values_of(body, head) == "-31 -19 -7", values_of(body, head))
say("used by one rank")

for _, loose in ipairs({ Scale(1):parameters(), { lt.nn.parameter({ 1 }) } }) do
  local ok, problem = pcall(lt.optim.SGD, loose)
  assert(not ok and problem:find("never went through lt.dist.parallel"), problem)
end
say("never laid out")

local own = lt.dist.parallel(Scale(5), { per_rank = true })
own(lt.tensor({ lt.dist.rank + 1 })):backward({ sync = true })
lt.optim.SGD(own:parameters(), { lr = 1 }):step()
assert(own.factor:item() == 4 - lt.dist.rank)
say("per rank")
