-- What goes wrong on real machines: old toolkits and drivers, launchers, and a full device.
local cuda = require("spec.cuda.support")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")
local training = require("spec.support.training")

if cuda.real or not cuda.available then
  return pending("the emulator's specs need a build with the CUDA toolkit")
end

describe("the toolkit", function()
  -- Configures a build with an nvcc that claims this version, and knows no architecture past 90.
  local function configure(version, ...)
    local folder = support.temp_folder()
    fs.write(
      folder .. "/nvcc",
      [[#!/bin/sh
case $* in
  --version) echo "Cuda compilation tools, release $VERSION, V$VERSION.1" ;;
  --list-gpu-code) printf 'sm_80\nsm_90\n' ;;
  *sm_1[0-9][0-9]*) exit 1 ;;
esac
]]
    )
    support.execute({ "chmod", "+x", folder .. "/nvcc" })
    local result = support.execute(
      { "meson", "setup", folder .. "/build", host.root, ... },
      { env = { PATH = folder .. ":" .. os.getenv("PATH"), VERSION = version }, timeout = 300 }
    )
    return result, folder .. "/build/build.ninja"
  end

  it("builds for the architectures that nvcc knows, and keeps the last as PTX", function()
    local targets, _, ninja = {}, configure("12.4")
    for target in fs.read(ninja):match("COMMAND = [^\n]*/softmax.cu[^\n]*"):gmatch("code=(%S+)") do
      targets[#targets + 1] = target
    end
    assert.same({ "sm_80", "sm_90", "compute_90" }, targets)
  end)

  it("refuses an architecture that nvcc does not know, and a toolkit before 12.1", function()
    assert.matches(
      "has 100, which CUDA 12.4 does not know. It knows: sm_80 sm_90",
      configure("12.4", "-Dgpu_architectures=90,100").stdout
    )
    assert.matches("nvcc is from CUDA 11.8. Put 12.1 or later", configure("11.8").stdout)
  end)

  it("gives lt.kernel's code as PTX to a GPU that is newer than NVRTC", function()
    local code =
      "print(lt.kernel(function(x) return x * x + 1 end)(lt.full({ 5 }, 3)):sum():item())"
    local cache = support.temp_folder()
    local result = cuda.run(code, { EMULATOR_MAJOR = "99", LUATRAIN_CACHE = cache })
    assert.same({ "50\n", false }, { result.stdout, result.stderr:find("generic") ~= nil })
    assert.equal(0, support.execute({ "grep", "-rq", "^.target sm_", cache }).status)
  end)
end)

describe("the driver", function()
  local AUTO = { "-e", "print(lt.machine.use({ device = 'auto' }))" }

  it(
    "is named, with both versions and the cure, when it does not fit the build or the GPU",
    function()
      local built = "but this build uses CUDA 1%d%.%d"
      for message, env in pairs({
        ["no NVIDIA driver is installed"] = { EMULATOR_DRIVER = "0" },
        ["the driver supports CUDA 11.8, " .. built .. ". Update the driver"] = {
          EMULATOR_DRIVER = "11080",
        },
        [built .. ", whose PTX it cannot compile. Update.*architectures=90"] = {
          EMULATOR_FAULT = "new PTX",
        },
        ["no code for the GPU's architecture. Build with %-Dgpu_architectures=80"] = {
          EMULATOR_FAULT = "no code",
          EMULATOR_MAJOR = "8",
        },
      }) do
        assert.matches(message, cuda.run("", env, { status = 2 }).stderr)
        local result = training.run(nil, AUTO, cuda.options(env))
        assert.matches(message .. ".*Using the CPU", result.stderr)
        assert.matches("^cpu", result.stdout)
      end
    end
  )
end)

describe("a rank's GPU", function()
  -- Runs two ranks, which see these GPUs. Each starts as srun would start it, if `slurm` is set.
  local function taken(first, second, status, slurm)
    local code = ([[local C = require("ffi").C
      require("ffi").cdef("int setenv(const char *, const char *, int); int unsetenv(const char *);")
      C.setenv("CUDA_VISIBLE_DEVICES", lt.dist.rank == 0 and %q or %q, 1)
      if %s then
        C.setenv("SLURM_LOCALID", tostring(lt.dist.rank), 1)
        C.unsetenv("OMPI_COMM_WORLD_LOCAL_RANK")
        C.unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE")
      end
      local all = lt.dist.collect(lt.machine.use({ device = "cuda" }):match("GPU (%%d)"))
      table.sort(all)
      local sum = lt.dist.all_reduce(lt.ones(1)):item()
      if lt.dist.rank == 0 then print(table.concat(all, " ") .. ": " .. sum) end]]):format(
      first,
      second,
      slurm
    )
    return training.run(nil, { "-e", code }, cuda.options({}, { ranks = 2, status = status }))
  end

  for launcher, slurm in pairs({ mpirun = false, srun = true }) do
    it("is its own under " .. launcher .. ", whichever GPUs each rank sees", function()
      assert.equal("2 3: 2\n", taken("3", "2", 0, slurm).stdout)
      assert.equal("1 2: 2\n", taken("1,2", "2,1", 0, slurm).stdout)
      training.says("more ranks than GPUs: this rank sees 1", taken("3", "3", 2, slurm))
    end)
  end

  it("is the one that LUATRAIN_GPU names, which must exist", function()
    local code = "print(lt.machine.use({}))"
    assert.matches("emulated GPU 2", cuda.run(code, { LUATRAIN_GPU = "2" }).stdout)
    for _, wrong in ipairs({ "4", "first", "-1" }) do
      training.says("from 0 to 3", cuda.run(code, { LUATRAIN_GPU = wrong }, { status = 2 }))
    end
  end)
end)

describe("a kernel's working memory", function()
  -- Plain attention over 3,000 rows needs 72 MB for the scores and their gradients.
  local ATTEND = [[local core = require("luatrain._core")
    local function attend()
      lt.scope(function()
        local x = lt.zeros(3000, 8)
        lt.attention(x, x, x, { heads = 1 })
      end)
    end ]]

  local function run(code, megabytes, status)
    local env = { EMULATOR_MEGABYTES = megabytes, EMULATOR_TRACE = "1" }
    return cuda.run(ATTEND .. code, env, { status = status })
  end

  it("counts in the peak, and is given back after its op", function()
    local code = "attend() collectgarbage() core.trim() local memory = core.memory() "
      .. "print(memory.peak > 3000 * 3000 * 4, memory.used, memory.reserved)"
    assert.equal("true\t0\t0\n", run(code, "200").stdout)
  end)

  it("takes the room of tensors that were freed, or that are garbage", function()
    local code = [[lt.scope(function() lt.zeros(4e7) end)
      attend()
      print(core.memory().system_calls)
      local garbage = lt.zeros(4e7):keep()
      garbage = nil
      attend()]]
    assert.equal("1\n", run(code, "200").stdout)
  end)

  it("gives the usual message when tensors fill the device", function()
    assert.matches(
      "working space: out of memory on cuda: .* tensors hold 160.* smaller %-%-batch_size",
      run("local held = lt.zeros(4e7):keep() attend() print(held)", "200", 1).stderr
    )
  end)
end)
