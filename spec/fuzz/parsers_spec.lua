local support = require("spec.support")
local targets = require("spec.fuzz.targets")

-- scripts/fuzz goes much further, with libFuzzer.
describe("a parser", function()
  local PIECES = {
    "",
    "0",
    "-1",
    "1e99",
    "0.5",
    "null",
    "[]",
    "{}",
    '""',
    "true",
    "\0",
    "\255",
    "\n",
    ",",
    "\t",
  }

  for name, target in pairs(targets.ALL) do
    it("takes sound " .. name .. ", and gives a plain message for damaged", function()
      local folder, generator, refused = support.temp_folder(), support.generator(1), 0
      local log = require("luatrain.util.log")
      log.sink = function() end
      finally(function()
        log.sink = nil
      end)
      for _, seed in ipairs(target.seeds()) do
        assert.is_true(targets.try(name, seed, folder))
        for _ = 1, 60 do
          local at = generator:integer(1, #seed)
          local rest = seed:match("^[%w.]*(.*)", at + generator:integer(0, 1))
          local taken =
            targets.try(name, seed:sub(1, at - 1) .. generator:pick(PIECES) .. rest, folder)
          refused = refused + (taken and 0 or 1)
        end
      end
      assert.is_true(refused > 0 or name == "tables")
    end)
  end
end)
