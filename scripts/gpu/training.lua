---The last part: the main job, `mpirun -np 1 luatrain gpt2`, on text.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local shell = require("luatrain.util.shell")

local REAL = "--layers 12 --heads 12 --d_model 768 --vocab_size 50257 --seq_len 1024 "
  .. "--batch_size %d --max_steps 60 --warmup_steps 20 --log_every 10 --sample_tokens 200"
local SMALL = "--layers 1 --heads 1 --d_model 32 --seq_len 32 --batch_size 4 --lr 0.01 "
  .. "--max_steps 30 --log_every 10 --val_fraction 0.005 --sample_tokens 8"
local LEAST_FALL = 1 -- of the loss; learning the letters' frequencies gives more

---@param check gpu.Runner
return function(check)
  local words = { "mpirun", "--allow-run-as-root", "-np", "1" }
  if check.no_mpirun then
    words = {}
    check:omit("mpirun, so luatrain runs alone (%s)", check.no_mpirun)
  end
  table.insert(words, host.executable)
  local size = check.emulated and SMALL or REAL:format(math.ceil(32 / check.opt.shrink))
  for word in ("gpt2 --device cuda --dtype bf16 --output_dir run " .. size):gmatch("%S+") do
    table.insert(words, word)
  end
  if check.opt.data then table.insert(words, "--data=" .. check.opt.data) end
  check:say("%s", shell.line(words))
  local job = check:finish_alone(check:start(words))
  if job.status ~= 0 then return check:blame("the job", job) end
  check:quote(job:output())

  local first, last, held_out
  for line in fs.read(job.folder .. "/run/metrics.jsonl"):gmatch("[^\n]+") do
    local metrics = json.decode(line)
    if metrics.loss then
      first, last = first or metrics, metrics
    end
    held_out = metrics.val_loss or held_out
  end
  local learnt = first.loss - last.loss > LEAST_FALL and first.loss - held_out > LEAST_FALL
  check[learnt and "result" or "fail"](
    check,
    "in %d steps the loss goes from %.3f to %.3f, and to %.3f on held-out text, at %.0f tokens/s",
    last.step,
    first.loss,
    last.loss,
    held_out,
    last.tokens_per_s
  )
end
