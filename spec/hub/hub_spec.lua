local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")
local sys = require("luatrain._sys")
local training = require("spec.support.training")

local LOAD = "print((lt.pretrained.load(%q)):count())"
local WEIGHTS = fs.read(support.fixture("models/gpt2/model.safetensors"))

-- Calls use(env, log), with the variables that lead to a hub of our own.
local function with_hub(mode, home, use)
  local folder = support.temp_folder({
    ["files/config.json"] = fs.read(support.fixture("models/gpt2/config.json")),
    ["files/model.safetensors"] = WEIGHTS,
  })
  local server = assert(
    io.popen(support.quote({ host.executable, host.root .. "/spec/hub/server.lua", folder, mode }))
  )
  for _ = 1, 3000 do
    if not fs.kind(folder .. "/port") then sys.sleep(0.01) end
  end
  local env = { HF_ENDPOINT = "http://127.0.0.1:" .. fs.read(folder .. "/port"), HF_HOME = home }
  env.HF_HUB_OFFLINE, env.HF_TOKEN, env.no_proxy = "0", "secret", "127.0.0.1"
  local ok, problem = pcall(use, env, folder .. "/log")
  os.remove(folder .. "/port")
  server:close()
  assert(ok, problem)
  return env
end

local function load(env, status, name)
  return training.run(
    nil,
    { "-e", LOAD:format(name or "org/tiny") },
    { env = env, status = status }
  )
end

local function snapshot(home)
  return fs.join(home, "hub/models--org--tiny/snapshots", ("c"):rep(40))
end

describe("the hub", function()
  it(
    "fills the standard cache, sends the token to the hub alone, and then works without it",
    function()
      local home = support.temp_folder()
      local env = with_hub("sound", home, function(env, log)
        assert.equal("4812\n", load(env).stdout)
        assert.matches("\nstorage GET", fs.read(log))
        for line in fs.read(log):gmatch("[^\n]+") do
          assert.equal(line:find("^hub") ~= nil, line:find("Bearer secret") ~= nil, line)
        end
        training.says("a private or gated model also needs HF_TOKEN", load(env, 2, "org/other"))
      end)
      assert.is_true(WEIGHTS == fs.read(snapshot(home) .. "/model.safetensors"))
      assert.equal(("c"):rep(40), fs.read(home .. "/hub/models--org--tiny/refs/main"))
      training.says("using the cached org/tiny", load(env))
      training.says("Check the network", load(env, 1, "org/other"))
      env.HF_HUB_OFFLINE = "1"
      assert.equal("4812\n", load(env).stdout)
      training.says("Unset HF_HUB_OFFLINE", load(env, 2, "org/other"))
    end
  )

  it("goes on from where a download broke, in this run or a later one", function()
    local home = support.temp_folder()
    with_hub("broken", home, function(env)
      training.says("cannot download model.safetensors of org/tiny", load(env, 1))
    end)
    assert.same({ "config.json" }, fs.list(snapshot(home)))
    with_hub("flaky", home, function(env, log)
      assert.equal("4812\n", load(env).stdout)
      assert.matches("bytes=9000%-.*bytes=18000%-", fs.read(log))
    end)
  end)

  it("keeps nothing of a file whose checksum is wrong", function()
    local home = support.temp_folder()
    with_hub("corrupt", home, function(env)
      training.says("came damaged", load(env, 1))
    end)
    assert.equal(1, #fs.list(home .. "/hub/models--org--tiny/blobs"))
  end)
end)
