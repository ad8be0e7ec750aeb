local host = require("luatrain.util.host")
local training = require("spec.support.training")

describe("no call from Lua", function()
  it("crashes the process, whatever its arguments", function()
    local result = training.run(
      nil,
      { host.root .. "/spec/fuzz/calls.lua", "1", "10" },
      { timeout = 120 }
    )
    local functions, calls, taken =
      result.stdout:match("(%d+) functions, (%d+) calls, (%d+) taken\n$")
    assert.is_true(tonumber(functions) > 200 and taken / calls > 0.05 and taken / calls < 0.95)
  end)

  it("walks the endless rows of an empty tensor", function()
    assert.has_error(function()
      require("luatrain").zeros(2 ^ 40, 0)
    end)
  end)
end)
