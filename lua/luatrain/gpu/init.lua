---Finds this rank's GPU, and checks it against the CPU before trusting it.
local core = require("luatrain._core")
local errors = require("luatrain.errors")
local fs = require("luatrain.fs")
local host = require("luatrain.host")
local log = require("luatrain.log")

local gpu = {}

local opened = false

---@param name string
---@return integer?
local function number_in(name)
  return tonumber(os.getenv(name) or "")
end

---Loading cuBLAS takes 0.3 s, which a machine without a driver should not pay.
---@return boolean
local function has_driver()
  return (os.getenv("LUATRAIN_GPU_MODULE") or fs.kind("/dev/nvidiactl") or fs.kind("/dev/dxg"))
    ~= nil
end

---@param count integer GPUs that this process sees
---@return integer index
local function own_index(count)
  local ranks = number_in("OMPI_COMM_WORLD_LOCAL_SIZE") or 1
  local index = number_in("LUATRAIN_GPU")
    or ranks <= count
      and (number_in("OMPI_COMM_WORLD_LOCAL_RANK") or number_in("SLURM_LOCALID") or 0) % count
  if not index then
    errors.user(
      "this host has %d ranks and only %d GPUs. Start one rank a GPU, or use --device cpu.",
      ranks,
      count
    )
  end
  if count > 1 and not host.launcher_rank then
    local words = require("luatrain.run.code").command_line()
    log.note(
      "%d of this host's %d GPUs are idle. To use them all: mpirun -np %d %s",
      count - 1,
      count,
      count,
      words
    )
  end
  return index --[[@as integer]]
end

---Makes the GPU the default device, if there is one.
---@param needed boolean whether having none is an error
---@return boolean taken
function gpu.take(needed)
  if not opened then
    if not needed and not has_driver() then return false end
    local count, problem = core.gpu_count()
    if count and count > 0 then
      opened, problem = core.gpu_open(own_index(count))
    end
    if not opened then
      if needed then
        errors.user("--device cuda: %s. Use --device cpu.", problem or "the driver sees no GPU")
      end
      if problem then log.warn("there is a GPU driver, but %s. Using the CPU.", problem) end
      return false
    end
    require("luatrain.gpu.check").run()
  end
  core.use_device("cuda")
  return true
end

return gpu
