local core = require("luatrain._core")
local support = require("spec.support")

describe("tensors_close", function()
  local matrix = core.reshape(core.from_list({ 1, 2, 3, 400 }, "f32"), { 2, 2 })

  it("accepts what is within the tolerance", function()
    assert.tensors_close({ { 1, 2 }, { 3, 400.1 } }, matrix, 1e-3)
    assert.tensors_close({ 1, 2, 3, 400 }, matrix, 0)
  end)

  it("refuses another value, another shape, NaN and infinity", function()
    for _, other in ipairs({
      { 1, 2.01, 3, 400 },
      { { 1, 2, 3, 400 } },
      { 1, 2, 3 },
      { 1, 2, 3, 0 / 0 },
      { 1, 2, 3, 1 / 0 },
    }) do
      assert.raises("expected", function()
        assert.tensors_close(other, matrix, 1e-3)
      end)
    end
  end)
end)

describe("support.run", function()
  it("passes any text as it is, and gives the status and both outputs", function()
    local code = [[io.write("it's $HOME `id`") io.stderr:write(io.read()) os.exit(3)]]
    assert.same(
      { status = 3, stdout = "it's $HOME `id`", stderr = "in" },
      support.run({ "-e", code }, { stdin = "in" })
    )
  end)
end)

describe("support.each_isa", function()
  support.each_isa(function(isa)
    it("selects the instruction set", function()
      assert.equal(isa, (select(2, core.describe_device("cpu"))))
    end)
  end)
end)
