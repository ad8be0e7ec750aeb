local agreement = require("scripts.gpu.agreement")
local cuda = require("spec.cuda.support")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")
local training = require("spec.support.training")

describe("the comparison with PyTorch", function()
  local peer = { losses = { 10.9, 9.5, 8.1 }, grad_norms = { q = 0.001, v = 4 } }

  it("allows rounding", function()
    assert.is_true(
      (agreement(peer, { losses = { 10.9, 9.505, 8.095 }, grad_norms = peer.grad_norms }, 0.01))
    )
  end)

  it("refuses a loss or a gradient that is wrong or missing, and says which", function()
    for expected, own in pairs({
      ["0.2000 away (step 2;"] = { losses = { 10.9, 9.7, 8.1 } },
      ["inf away (step 2;"] = { losses = { 10.9, "nan", 8.1 } },
      ["inf away (step 3;"] = { losses = { 10.9, 9.5 } },
      ["50.00% (q;"] = { grad_norms = { q = 0.0005, v = 4 } },
      ["inf% (v;"] = { grad_norms = { q = 0.001 } },
    }) do
      local agrees, description = agreement(peer, setmetatable(own, { __index = peer }), 0.01)
      assert.is_false(agrees)
      assert.matches(expected, description, 1, true)
    end
  end)

  it("refuses two runs that learn nothing", function()
    local flat = { losses = { 10.9, 10.9 }, grad_norms = peer.grad_norms }
    assert.is_false((agreement(flat, flat, 0.01)))
  end)
end)

if cuda.real or not cuda.available then
  return pending("the bundle's specs need a build with the CUDA toolkit")
end

describe("a bundle", function()
  local top, links

  local function run(words, options)
    local result = support.execute(words, options)
    assert.equal(options and options.status or 0, result.status, result.stdout .. result.stderr)
    return result.stdout
  end

  setup(function()
    local archive, first = support.temp_folder() .. "/b.tar.xz", support.temp_folder()
    local pack = { host.root .. "/scripts/gpu-bundle", archive, cuda.build }
    run(pack, { env = { XZ_OPT = "-0" }, timeout = 300 })
    assert.is_true(fs.size(archive) < 50 * 2 ^ 20)
    run({ "tar", "-C", first, "-xf", archive })
    top, links = support.temp_folder() .. "/Tom's café", support.temp_folder()
    fs.move(first, top)
    run({ "ln", "-s", top .. "/luatrain", top .. "/mpirun", top .. "/gpu-check", links })
  end)

  it("has the programs at its top, and every module of the build", function()
    assert.same({ "gpu-check", "luatrain", "luatrain.d", "mpirun" }, fs.list(top))
    for _, name in ipairs(fs.list(cuda.build)) do
      if name:find("^luatrain%-.*%.so$") then
        assert.equal(fs.size(fs.join(cuda.build, name)), fs.size(fs.join(top, "luatrain.d", name)))
      end
    end
  end)

  it("trains under its own mpirun", function()
    local folder = training.folder()
    local start = { links .. "/mpirun", "--oversubscribe", "-np", "2", "luatrain" }
    run(training.words(start, training.TINY, "--device cpu --max_steps 2"), { cwd = folder })
    assert.equal(2, #training.metric(folder, "loss"))
  end)

  it("takes only the C and C++ libraries from the host, and lends the host none", function()
    local code = [[require("lyaml")
      if lt.dist.rank == 0 then
        for line in io.lines("/proc/self/maps") do print(line:match("/.*%.so.*") or "") end
        print(package.searchpath("busted", package.path))
        os.execute("printenv LD_LIBRARY_PATH LD_PRELOAD | sed 's/^/inherited /'")
      end]]
    local output =
      run({ links .. "/mpirun", "--oversubscribe", "-np", "2", "luatrain", "-e", code })
    local from_host = {}
    for line in output:gmatch("[^\n]+") do
      if line:find("^inherited") then
        assert.not_matches("luatrain.d", line, 1, true)
      elseif not line:find("/Tom's café/luatrain.d/", 1, true) then
        from_host[line:match("([%a+_]+)[^/]*$")] = true
      end
    end
    for _, name in ipairs({ "libresolv", "libdl", "libpthread", "librt" }) do
      from_host[name] = nil -- parts of the C library that only some builds load
    end
    assert.same(
      { ld = true, libc = true, libm = true, libgcc_s = true, ["libstdc++"] = true },
      from_host
    )
  end)

  it("finds NVIDIA's libraries in pip's folders", function()
    local packages = support.temp_folder({ ["nvidia/cudnn/lib/libcudnn.so.9"] = "" })
    local words = { links .. "/luatrain", "-e", "print(os.getenv('LD_LIBRARY_PATH'))" }
    local output = run(words, { env = { PYTHONPATH = packages, LD_LIBRARY_PATH = "/mine" } })
    assert.matches("^/mine:", output)
    assert.matches(packages .. "/nvidia/cudnn/lib", output, 1, true)
  end)

  describe("has a gpu-check that", function()
    local function check(flags, env, status)
      local folder = support.temp_folder()
      local options = { cwd = folder, env = env, status = status, timeout = 300 }
      local output = run(training.words({ links .. "/gpu-check" }, "--emulator", flags), options)
      assert.equal(output, fs.read(folder .. "/gpu-report.txt"))
      return output
    end

    it("passes against the emulator, and names what it skips", function()
      local report = check("--parts gpt2-losses,training", { PYTHON = "/no/python" })
      assert.matches("on the EMULATOR", report)
      assert.matches("\nskipped gpt2%-losses [^\n]*\n *skipped: it needs Python", report)
      assert.matches("\npassed  training", report)
    end)

    it("fails when a fast path gives way", function()
      local report = check("--parts start", { EMULATOR_FAULT = "tensor core" }, 1)
      assert.matches("FAILED: a fast path gave way: tiled attention", report)
    end)

    it("kills what hangs, with all that it started, and goes on", function()
      local folder = support.temp_folder({
        python = '#!/bin/sh\ncase $2 in *metadata*) trap "" TERM; setsid sleep 400 & '
          .. 'echo $! >"$0.pid"; wait;; esac\n',
      })
      run({ "chmod", "+x", folder .. "/python" })
      local report = check("--parts start --seconds 60", { PYTHON = folder .. "/python" }, 1)
      assert.matches("FAILED: Python ran out of time.*== summary", report)
      local child = io.open(("/proc/%d/cmdline"):format(fs.read(folder .. "/python.pid")))
      assert.equal("", child and child:read("*a") or "") -- gone, or not yet reaped
    end)
  end)
end)
