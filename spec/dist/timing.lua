-- Run by parallel_spec.lua on two ranks. Prints what happens, in order, while a model of four blocks
-- makes one pass: a block's turn in either direction, with the blocks that are whole, and each send.
local core = require("luatrain._core")
local guard = require("luatrain.dist.guard")
local lt = require("luatrain")

local events, model = {}, nil

local function note_turn(direction, index)
  local whole = {}
  for i, block in ipairs(model.blocks) do
    whole[#whole + 1] = not core.is_lazy(block.layer.weight) and i or nil
  end
  events[#events + 1] = direction .. index .. (arg[1] and "(" .. table.concat(whole) .. ")" or "")
end

local witness = lt.op("witness", {
  forward = function(ctx, x, index)
    ctx.index = index
    note_turn("f", index)
    return x
  end,
  backward = function(ctx, dy)
    note_turn("b", ctx.index)
    return dy
  end,
})

local Block = lt.nn.class("Block")
function Block:init(index)
  self.layer, self.index = lt.nn.Linear(2, 2), index
end
function Block:forward(x)
  return witness(self.layer(x), self.index)
end

local Model = lt.nn.class("Model")
function Model:init()
  self.blocks = { Block(1), Block(2), Block(3), Block(4) }
end
function Model:forward(x)
  for _, block in ipairs(self.blocks) do
    x = block(x)
  end
  return x:sum()
end

model = lt.dist.parallel(Model(), { fsdp = arg[1] == "fsdp" })
function guard.check(_, name)
  events[#events + 1] = (name == "all_reduce" or name == "reduce_scatter") and "send" or nil
end
model(lt.ones(1, 2)):backward({ sync = true })
note_turn("end", "")
guard.check = nil
lt.optim.SGD(model:parameters(), { lr = 1 }):step()
if lt.dist.rank == 0 then print(table.concat(events, " ")) end
