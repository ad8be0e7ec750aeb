-- Runs the manual's examples.
local fs = require("luatrain.fs")
local host = require("luatrain.host")
local support = require("spec.support")
local training = require("spec.support.training")

local function blocks(page)
  return fs.read(fs.join(host.root, "docs", page)):gmatch("```(%a*)\n(.-)```")
end

describe("the manual", function()
  it("has a library page whose Lua runs", function()
    local code = {}
    for language, text in blocks("library.md") do
      code[#code + 1] = language == "lua" and text or nil
    end
    assert.matches("^74\t", training.run(nil, { "-e", table.concat(code) }).stdout)
  end)

  -- A `lua` block is typed into the REPL, and `--> x` is what a line prints. A `diff` edits a file.
  it("has a tutorial that works from top to bottom", function()
    local folder, count = support.temp_folder(), 0
    local env = { PATH = fs.split(host.executable) .. ":" .. os.getenv("PATH") }
    for language, text in blocks("tutorial.md") do
      count = count + 1
      if language == "lua" then
        local result = training.run(folder, {}, { stdin = text })
        assert.equal("", result.stderr)
        for expected in text:gmatch("%-%-> ([^\n]*)") do
          assert.truthy(("\n" .. result.stdout):find("\n" .. expected .. "\n", 1, true), expected)
        end
      elseif language == "diff" then
        local path = fs.join(folder, text:match("^%-%-%- (%S+)"))
        for old, new in text:gmatch("\n%-([^\n]*)(\n%+.-)\n@@") do
          require("spec.live.support").edit(path, "\n" .. old, (new:gsub("\n%+", "\n")))
        end
      elseif language == "sh" then
        local result = support.execute(
          { "sh", "-ec", text },
          { cwd = folder, env = env, timeout = 300 }
        )
        assert.equal(0, result.status, result.stderr)
      end
    end
    assert.equal(6, count)
    assert.matches("mlp.gate.weight", fs.read(folder .. "/gated/model/model.safetensors"), 1, true)
  end)
end)
