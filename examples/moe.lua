---A top-2 mixture of experts, with the Switch Transformer's loss for an even load:
---  luatrain gpt2 --arch examples/moe.lua
local decoder = require("decoder")
local lt = require("luatrain")

local EXPERTS, CHOSEN, BALANCE = 4, 2, 0.01

local Mixture = lt.nn.class("Mixture")

---@param config table
function Mixture:init(config)
  self.router = lt.nn.Linear(config.d_model, EXPERTS, { std = 0.02, bias = false })
  self.experts = {}
  for i = 1, EXPERTS do
    self.experts[i] = decoder.MLP(config)
  end
end

---@param x Tensor
---@return Tensor y
---@return Tensor imbalance 1 if the experts have equal shares
function Mixture:forward(x)
  local odds = self.router(x):to("f32"):softmax()
  local best, picks = odds:topk(CHOSEN)
  local gates = best / best:sum(2):unsqueeze(2)
  local y, shares, slots = lt.zeros(x:shape()), {}, picks:reshape(-1):totable()
  for e, expert in ipairs(self.experts) do
    local rows, own = {}, {}
    for slot, pick in ipairs(slots) do
      if pick == e then
        rows[#rows + 1], own[#own + 1] = math.ceil(slot / CHOSEN), slot
      end
    end
    local taken, gate = lt.tensor(rows, "i64"), gates:reshape(-1, 1)[lt.tensor(own, "i64")]
    y = y:scatter_add(1, taken, expert(x[taken]) * gate) -- an expert sees only its own rows
    shares[e] = #rows / math.max(#slots, 1)
  end
  return y, (odds:sum(1) / math.max(#x, 1) * lt.tensor(shares)):sum() * EXPERTS
end

local MoE = lt.nn.class("MoE", decoder.Model)
MoE.MLP = Mixture

---@param batch luatrain.Batch
---@param smoothing? number
---@return Tensor loss with the auxiliary one in training, and without it in validation
function MoE:loss(batch, smoothing)
  local states, imbalance = self(batch.tokens, batch.sequences)
  if batch.scored then states = lt.embedding(states, batch.scored) end
  local options = { smoothing = smoothing, scale = batch.weight / math.max(batch.count, 1) }
  options.logit_cap = self.config.logit_cap
  local loss = lt.linear_cross_entropy(states, self:head(), nil, batch.targets, options)
  return self.training and loss + imbalance * (BALANCE * batch.weight) or loss
end

return MoE
