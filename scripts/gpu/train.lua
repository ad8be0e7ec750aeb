-- Trains on the weights and batches that scripts/peer/peer_losses.py wrote, and prints the same
-- JSON line: each step's loss, the first step's gradient norms, and the median step's time.
-- It adds how much of the attention cuDNN took.
local core = require("luatrain._core")
local json = require("luatrain.io.json")
local lt = require("luatrain")
local stock = require("luatrain.pretrained.stock")

local opt = lt.options({
  folder = { "", "what the peer wrote" },
}, lt.machine.options, { dtype = "bf16" })
lt.machine.use(opt)

local job = json.read(opt.folder .. "/job.json")
local model = lt.pretrained.load(opt.folder):train()
local stored_name = stock.family(stock.identify(model)).stored_name
local parameters, names = model:parameters()
local optimizer = lt.optim.AdamW(parameters, job.settings)

---@param value Tensor
---@return number|string number JSON has none that is not finite
local function plain(value)
  local number = value:item()
  return number * 0 == 0 and number or tostring(number)
end

local losses, norms, times = {}, {}, {}
for step, samples in ipairs(job.batches) do
  lt.scope(function()
    local batch = lt.data.batch(samples)
    local start = lt.machine.clock()
    local loss = model:loss(batch)
    loss:backward({ sync = true })
    for i, parameter in ipairs(step == 1 and parameters or {}) do
      norms[stored_name(names[i])] = plain(parameter.grad:norm())
    end
    optimizer:clip(1)
    optimizer:step()
    losses[step] = plain(loss)
    times[step] = lt.machine.clock() - start
  end)
end
table.sort(times)
local step_ms = times[math.ceil(#times / 2)] * 1e3
local cudnn = core.gpu_cudnn()
print(json.encode({ losses = losses, grad_norms = norms, step_ms = step_ms, cudnn = cudnn }))
