-- A tiny job that a spec can catch between two steps.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local training = require("spec.support.training")

local live = {}

-- From step 4 on, the job crawls until the file `go` is there.
local CRAWL = [[
  if step >= 4 and not io.open("go") then
    lt.note("crawling")
    require("luatrain._sys").sleep(0.2)
  end
]]

live.JOB =
  training.words(training.TINY, "--dropout 0.1 --max_steps 200 --batch_size 2 --no-progress")
live.JOB[1] = "./job.lua"

function live.folder()
  local recipe = fs.read(host.root .. "/recipes/gpt2.lua")
    :gsub("\n  local ended = ", function(found)
      return "\n" .. CRAWL .. found
    end)
  local model = fs.read(host.root .. "/lua/luatrain/models/gpt2.lua")
  return training.folder({ ["job.lua"] = recipe, ["model.lua"] = model })
end

function live.edit(path, old, new)
  local text = fs.read(path)
  local first, last = assert(text:find(old, 1, true))
  fs.write(path, text:sub(1, first - 1) .. new .. text:sub(last + 1))
end

-- The folder of the same job, run with no pause.
function live.unbroken(flags, options)
  local folder = live.folder()
  fs.write(folder .. "/go", "")
  training.run(folder, training.words(live.JOB, flags), options)
  return folder
end

return live
