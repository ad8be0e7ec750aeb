---What a run does about a reload: it tries the new code first, and records it afterwards.
local batch = require("luatrain.data.batch")
local changes = require("luatrain.run.changes")
local code = require("luatrain.io.code")
local dist = require("luatrain.dist")
local scope = require("luatrain.tensor.scope")

---@param run luatrain.Run
local function try_model(run)
  local model, loader = run._objects.model, run._objects.loader
  if not (model and model.head and loader) then return end
  local sample = batch({ require("luatrain.run.memory").shortened(loader.dataset:sample(1)) })
  local loss = model:loss(sample)
  if run._paused then loss:backward() end -- within a step, that would add to its gradients
  loss:item()
end

---@param run luatrain.Run
local function reloading(run)
  function code.trials.model()
    scope(try_model, run)
  end
  function code.on_reload(files)
    local folder, copied = run:path(("source/reloaded-after-step-%d"):format(run.step)), {}
    for _, file in ipairs(files) do
      changes.record(run, { reloaded = file.path })
      copied[file.path] = file.hash
    end
    run._code = code.files()
    if dist.rank == 0 then code.record(folder, copied) end
  end
end

return reloading
