-- What goes wrong on real machines: old toolkits and drivers, launchers, and a full device.
local cuda = require("spec.cuda.support")
local fs = require("luatrain.fs")
local host = require("luatrain.host")
local support = require("spec.support")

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
    local code = "print(lt.kernel(function(x) return x * x + 1 end)(lt.full({ 5 }, 3)):sum():item())"
    local cache = support.temp_folder()
    local result = cuda.run(code, { EMULATOR_MAJOR = "99", LUATRAIN_CACHE = cache })
    assert.same({ "50\n", false }, { result.stdout, result.stderr:find("generic") ~= nil })
    assert.equal(0, support.execute({ "grep", "-rq", "^.target sm_", cache }).status)
  end)
end)
