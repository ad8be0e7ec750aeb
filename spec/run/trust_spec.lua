-- Files from elsewhere are data.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")
local training = require("spec.support.training")

describe("a folder from elsewhere", function()
  it("does not run the Lua file that its checkpoint names, until the user names it", function()
    local model = "io.open('ran', 'w'):close()\n"
      .. fs.read(host.root .. "/lua/luatrain/models/gpt2.lua")
    local folder = training.folder({ ["own.lua"] = model })
    training.tiny(folder, "--arch own.lua --max_steps 4 --stop_after 2")
    assert(os.remove(folder .. "/ran"))
    local stranger = { LUATRAIN_CACHE = support.temp_folder() }
    local refused = training.run(folder, "gpt2 --output_dir run", { env = stranger, status = 2 })
    training.says("was made with --arch own.lua", refused)
    assert.is_nil(fs.kind(folder .. "/ran"))
    training.run(folder, "gpt2 --output_dir run --arch own.lua", { env = stranger })
    assert.equal("file", fs.kind(folder .. "/ran"))
  end)

  it("does not have a link to some other file copied into an export", function()
    local folder = support.temp_folder({ ["private.json"] = "{}" })
    support.execute({ "cp", "-r", support.fixture("models/gpt2"), folder .. "/model" })
    support.execute({ "ln", "-sf", "../private.json", folder .. "/model/generation_config.json" })
    local refused = training.run(folder, "export --model model --output out", { status = 2 })
    training.says("generation_config.json is a link to another file outside its folder", refused)
  end)
end)

describe("a file past a limit", function()
  local function header(text)
    return string.char(#text % 256, math.floor(#text / 256), 0, 0, 0, 0, 0, 0) .. text
  end
  local config = fs.read(support.fixture("models/gpt2/config.json"))

  for message, case in pairs({
    ["header claims"] = { "model.safetensors", "\0\0\0\0\0\1\0\0{}" },
    ["lacks a valid type, shape or place"] = {
      "model.safetensors",
      header('{"a":{"dtype":"F32","shape":[1,1,1,1,1,1,1,1,1],"data_offsets":[0,4]}}') .. "abcd",
    },
    ["nested"] = { "config.json", ("["):rep(1e6) },
    ["n_layer"] = { "config.json", (config:gsub('"n_layer": %d+', '"n_layer": 1e9')) },
  }) do
    it("is refused within 2 GB and 20 s: " .. message, function()
      local folder =
        support.temp_folder({ ["m/config.json"] = config, ["m/" .. case[1]] = case[2] })
      -- The sanitizers reserve terabytes of addresses.
      local cap = os.getenv("ASAN_OPTIONS") and "" or "ulimit -d 2000000; "
      local words =
        { "sh", "-c", cap .. 'exec "$0" export --model m --output out', host.executable }
      local result = support.execute(words, { cwd = folder, timeout = 20 })
      assert.equal(2, result.status, result.stderr)
      training.says(message, result)
    end)
  end
end)
