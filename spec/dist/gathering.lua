-- Run by gathering_spec.lua on two ranks, on the device that it names. Prints each check's name.
local core = require("luatrain._core")
local guard = require("luatrain.dist.guard")
local lt = require("luatrain")

local dist, nn = lt.dist, lt.nn
lt.machine.use({ device = arg[1], dtype = "bf16" })

local WIDTH, BLOCKS = 32, 2
local MATRIX, VECTORS = WIDTH * WIDTH, 2 * WIDTH -- a block's; together, a multiple of 64
local PADDED = math.ceil((MATRIX + VECTORS) / 128) * 128

local Block = nn.class("Block")
function Block:init()
  self.norm, self.linear = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
end
function Block:forward(x)
  return self._run and self:_run(x) or x + self.linear(self.norm(x))
end

local Model = nn.class("Model")
function Model:init()
  self.blocks = { Block(), Block() }
end
function Model:forward(x)
  return (self.blocks[2](self.blocks[1](x)) ^ 2):mean()
end

-- Three steps. Gives every loss, what was noted, and the last weights, all to the bit; and the
-- bytes that each step gathered.
local function train(options, prepare)
  local model, noted, bytes = Model(), {}, {}
  for i, tensor in ipairs((model:parameters())) do
    local wave = (lt.range(1, tensor:numel()):to("f32") * i):sin() * 0.3
    lt.no_grad(tensor.copy_, tensor, wave:reshape(tensor:shape()))
  end
  local function note(tensor)
    for _, value in ipairs(tensor:detach():reshape(-1):totable()) do
      noted[#noted + 1] = ("%a"):format(value)
    end
  end
  dist.parallel(model, options)
  prepare(model.blocks[1], note, model.blocks[2])
  local optimizer = lt.optim.SGD(model:parameters(), { lr = 0.1 })
  for step = 1, 3 do
    bytes[step] = 0
    function guard.check(_, name, tensor)
      local size = (name == "all_gather" or name == "broadcast")
        and ({ f32 = 4, bf16 = 2 })[core.dtype(tensor)]
      if size then bytes[step] = bytes[step] + size * core.numel(tensor) end
    end
    lt.scope(function()
      local x = (lt.range(1, 2 * WIDTH):to("f32") + dist.rank + step):cos():reshape(2, WIDTH)
      local loss = model(x)
      loss:backward()
      optimizer:step()
      note(loss)
    end)
    guard.check = nil
  end
  for _, tensor in ipairs((model:parameters())) do
    note(tensor)
  end
  return table.concat(noted, " "), table.concat(bytes, " ")
end

-- With two ranks a sum has only one order, so whole weights on each give the same bits.
local function check(name, prepare, expected_bytes, recompute)
  local sharded, bytes = train({ fsdp = true, recompute = recompute }, prepare)
  assert(sharded == train({ recompute = recompute }, prepare), name .. ": the results differ")
  if expected_bytes then
    assert(bytes == table.concat(expected_bytes, " "), name .. ": gathered " .. bytes)
  end
  dist.barrier()
  if dist.rank == 0 then print(name) end
end

local BF16, F32 = 2 * PADDED + 4 * VECTORS, 4 * PADDED
local PLAIN = 2 * BLOCKS * BF16 -- forwards and backwards
local EXACT = 2 * (BF16 + F32) -- the first block in f32
local ALWAYS, ASKED = { PLAIN, PLAIN, PLAIN }, { EXACT + BF16, EXACT, EXACT }

check("linear layers", function(block)
  block.norm:hook({
    output = function()
      local unit = core.info(block.linear.weight).unit
      assert(core.is_lazy(unit.weights) == (unit.layout.shard == "all"))
    end,
  })
end, ALWAYS)

check("recomputed", function() end, ALWAYS, true)

check("a vector read and changed", function(block, note)
  function block:_run(x)
    lt.no_grad(self.linear.bias.mul_, self.linear.bias, 0.9)
    if dist.rank == 1 then note(self.norm.weight) end
    return self.linear(self.norm(x))
  end
end, ALWAYS)

check("a matrix read by one rank", function(block, note)
  block.norm:hook({
    output = function()
      if dist.rank == 1 then note(block.linear.weight) end
    end,
  })
end, ASKED)

check("a matrix read by one rank, late and backwards", function(block, note)
  local calls = 0
  block.norm:hook({
    gradient = function()
      calls = calls + 1
      if dist.rank == 0 and calls == 2 then note(block.linear.weight) end
    end,
  })
end, { PLAIN, PLAIN + F32, EXACT })

check("a matrix changed", function(block)
  function block:_run(x)
    lt.no_grad(self.linear.weight.mul_, self.linear.weight, 0.9)
    return self.linear(self.norm(x))
  end
end, ASKED)

check("a matrix in another op", function(block)
  function block:_run(x)
    return self.norm(x) * self.linear.weight:transpose(1, 2):narrow(1, 3, 2)
  end
end, ASKED)

check("a view that was kept", function(block, note)
  local view = block.linear.weight:detach():narrow(1, 20, 1):keep()
  core.info(block.linear.weight).unit:release()
  function block:_run(x)
    if dist.rank == 0 then note(view) end
    return self.linear(self.norm(x))
  end
end, ASKED)

check("a collective that one rank reaches first", function(block, note)
  function block:_run(x)
    if dist.rank == 0 then note(self.linear.weight) end
    return self.linear(self.norm(x)) * dist.sum(1)
  end
end, ASKED)

-- The next block's gradients have already set off for their owners when this one adds to them.
check("the next block's matrix", function(block, _, following)
  function block:_run(x)
    return self.linear(lt.linear(self.norm(x), following.linear.weight))
  end
  function following:_run(x)
    return x + self.norm(x) -- with one use of the matrix, its sum has only one order
  end
end)
