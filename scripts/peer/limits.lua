-- Builds limits.c, and gives a function that runs it.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local lt = require("luatrain")
local shell = require("luatrain.util.shell")

local function run(line)
  local ok, output = shell.run(line)
  return ok and output or lt.fail("%s", output)
end

---@param threads integer
---@param avx2? boolean
---@return fun(): { f32: number, bf16: number, memory: number }
return function(threads, avx2)
  local program = shell.line({ fs.split(host.executable) .. "/limits" })
  run(
    ("cc -O2 -fopenmp -ffp-contract=fast %s %s -o %s"):format(
      avx2 and "-mavx2 -mfma" or "-march=native",
      shell.line({ host.root .. "/scripts/peer/limits.c" }),
      program
    )
  )
  return function()
    return json.decode(run(("OMP_NUM_THREADS=%d %s"):format(threads, program)))
  end
end
