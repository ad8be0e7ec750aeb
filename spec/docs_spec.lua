-- Runs the manual's examples.
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local support = require("spec.support")
local training = require("spec.support.training")

local function blocks(page)
  return fs.read(fs.join(host.root, "docs", page)):gmatch("```(%a*)\n(.-)```")
end

local function lua_of(page)
  local code = {}
  for language, text in blocks(page) do
    code[#code + 1] = language == "lua" and text or nil
  end
  return table.concat(code)
end

describe("the manual", function()
  for page, start in pairs({ ["library.md"] = "^74\t", ["pytorch.md"] = "^2\t3\t4\n" }) do
    it("has Lua that runs in " .. page, function()
      assert.matches(start, training.run(nil, { "-e", lua_of(page) }).stdout)
    end)
  end

  it("has a chain-of-thought task that the recipe takes", function()
    local folder = support.temp_folder()
    fs.write(folder .. "/sums.lua", lua_of("cot.md"))
    training.run(folder, "cot_data --folder sums.lua --file D --train_size 20 --test_size 2")
    assert.matches(
      "^%d %d %d %d %d = %d %d %d %d %d = %d\n",
      fs.read(folder .. "/D/chain/train_data.txt")
    )
  end)

  it("declares options that take their flags", function()
    local folder = support.temp_folder()
    fs.write(
      folder .. "/recipe.lua",
      'local lt = require("luatrain")\n' .. lua_of("options.md") .. "print(opt.lr, opt.clip)"
    )
    assert.equal(
      "0.5\t1\n",
      training.run(folder, { "recipe.lua", "--learning_rate", "0.5" }).stdout
    )
  end)

  it("names only pages, scripts and flags that are there", function()
    local flags, pages = fs.read(support.fixture("api.txt")), { "../README.md" }
    for _, page in ipairs(fs.list(host.root .. "/docs")) do
      pages[#pages + 1] = page:find("%.md$") and page or nil
    end
    for _, page in ipairs(pages) do
      local path = fs.join(host.root, "docs", page)
      local text = fs.read(path)
      for target in text:gmatch("%]%(([%w/.]+)[#)]") do
        assert.truthy(fs.kind(fs.join(fs.split(path), target)), target)
      end
      for script in text:gmatch("scripts/[%l%d/_-]+%.?%l*") do
        assert.truthy(fs.kind(fs.join(host.root, (script:gsub("%.$", "")))), script)
      end
      for recipe, rest in text:gmatch("luatrain (%l[%w_]+) (%-%-[^\n`|]*)") do
        for flag in rest:gsub("%-%-no%-", "--"):gmatch("%-%-[%w_]+") do
          assert.truthy(
            flags:find(("\n%s %s\n"):format(recipe, flag), 1, true),
            recipe .. " " .. flag
          )
        end
      end
    end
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
