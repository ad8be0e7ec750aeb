local core = require("luatrain._core")
local json = require("luatrain.io.json")
local lt = require("luatrain")
local support = require("spec.support")
local tensors = require("spec.support.tensors")

local function grid()
  return lt.tensor({ { 1, 2, 3 }, { 4, 5, 6 } })
end

describe("tensors", function()
  it("broadcast in arithmetic", function()
    assert.same({ { 11, 22, 33 }, { 14, 25, 36 } }, (grid() + lt.tensor({ 10, 20, 30 })):totable())
    assert.same({ { 1, 0, -1 }, { -2, -3, -4 } }, (2 - grid()):totable())
    assert.same({ { 1, 4, 9 }, { 16, 25, 36 } }, (grid() ^ 2):totable())
    assert.same({ 2, 1 }, (lt.tensor({ -1, 7 }, "i64") % 3):totable())
  end)

  it("take the wider type, and keep large integers exact", function()
    assert.equal("f32", (grid():to("bf16") + grid()):dtype())
    assert.equal("bf16", (grid():to("bf16") * 2):dtype())
    assert.equal("u8", grid():gt(2):dtype())
    assert.equal(2 ^ 40 + 1, (lt.tensor(2 ^ 40, "i64") + 1):item())
    assert.equal(1, lt.tensor(1 + 2 ^ -8):to("bf16"):item()) -- a tie goes to even
  end)

  it("index from 1, and back from -1", function()
    local x = grid()
    assert.same({ 4, 5, 6 }, x[-1]:totable())
    assert.equal(2, x[{ 1, 2 }]:item())
    assert.same({ { 2, 3 }, { 5, 6 } }, x[{ {}, { 2, -1 } }]:totable())
    assert.same({ { 4, 5, 6 }, { 4, 5, 6 } }, x[lt.tensor({ 2, 2 }, "i64")]:totable())
    x[{ {}, 2 }] = 0
    assert.same({ { 1, 0, 3 }, { 4, 0, 6 } }, x:totable())
    assert.equal(2, #x)
  end)

  it("share memory between views", function()
    local x = grid()
    x:transpose():narrow(1, 3, 1):copy_(9)
    assert.same({ 1, 2, 9, 4, 5, 9 }, x:reshape(-1):totable())
    assert.same({ 4, 2, 3 }, lt.zeros(2, 3, 4):permute(3, 1, 2):shape())
  end)

  it("reduce", function()
    assert.equal(21, grid():sum():item())
    assert.same({ 2.5, 3.5, 4.5 }, grid():mean(1):totable())
    assert.same({ { 3 }, { 6 } }, grid():max(2, true):totable())
    assert.same({ 1, 1 }, grid():argmin(-1):totable())
    assert.tensors_close(3.5, grid():var())
    assert.same({ { 1, 3, 6 }, { 4, 9, 15 } }, grid():cumsum(2):totable())
    assert.same({ 2, 3 }, select(2, lt.tensor({ 1, 9, 5 }):topk(2)):totable())
    assert.same({ 0, 2, 4 }, lt.range(0, 5, 2):totable())
  end)

  it("multiply batches of matrices", function()
    assert.same({ { 14, 32 }, { 32, 77 } }, grid():matmul(grid():transpose()):totable())
    assert.same({ 5, 4, 2, 7 }, lt.matmul(lt.ones(5, 1, 2, 3), lt.ones(4, 3, 7)):shape())
    assert.same({ 6, 15 }, grid():matmul(lt.ones(3)):totable())
  end)

  it("print their type, shape and values", function()
    assert.equal("f32 [2, 3]\n[[1, 2, 3],\n [4, 5, 6]]", tostring(grid()))
    assert.equal("f32 [2]\n[ 0.5000, -1.0000]", tostring(lt.tensor({ 0.5, -1 })))
    assert.equal("i64 [999]\n[  1,   2,   3, ..., 997, 998, 999]", tostring(lt.range(1, 999)))
    assert.equal("2.5 (f32)", tostring(lt.tensor(2.5)))
  end)

  for message, mistake in pairs({
    ["add: the shapes [2, 3] and [2] do not broadcast"] = "return x + lt.ones(2)",
    ["matmul: cannot multiply [2, 3] by [2, 3]"] = "return x:matmul(x)",
    ["cannot make [2, 3] into [4, -1]"] = "return x:reshape(4, -1)",
    ["index 0 is outside 1 to 2"] = "return x[0]",
    ["has no dimension 3"] = "return x:sum(3)",
    ["cannot join [2, 3] and [3, 2]"] = "return lt.cat({ x, x:transpose() })",
    ["every list at depth 2 must have 1 items"] = "return lt.tensor({ { 1 }, { 1, 2 } })",
    ["the tensor has 6 elements"] = "return x:item()",
    ["linear: cannot apply a [2, 2] weight to [2, 3]"] = "return lt.linear(x, lt.ones(2, 2))",
  }) do
    it("say " .. message, function()
      assert.raises(message, load(mistake, "=mistake", "t", { x = grid(), lt = lt }))
    end)
  end

  support.each_isa(function()
    it("agree with PyTorch's element-wise functions", function()
      local oracle = json.read(support.fixture("ops.json"))
      for name, expected in pairs(oracle.functions) do
        local x = lt.tensor(oracle.x)
        assert.tensors_close(expected, x[name](x), 2e-6, name)
      end
    end)

    it("sum any dimension as a plain loop does", function()
      local x = tensors.maker(3)(5, 37, 19)
      local values = x:totable()
      local sums = x:sum(2):totable()
      for i = 1, 5 do
        for k = 1, 19 do
          local sum = 0
          for j = 1, 37 do
            sum = sum + values[i][j][k]
          end
          assert.tensors_close(sum, sums[i][k], 1e-5)
        end
      end
    end)

    it("draw the same numbers in parts as in one go, with the right moments", function()
      local whole = core.random(lt.zeros(40001), 7, 0, true, 0, 1)
      assert.tensors_close(whole:narrow(1, 8, 33), core.random(lt.zeros(33), 7, 7, true, 0, 1), 0)
      assert.tensors_close(0, whole:mean(), 0.02)
      assert.tensors_close(1, whole:std(), 0.02)
    end)
  end)
end)

describe("scopes", function()
  it("release all but what is returned or kept", function()
    local lost, kept
    local result = lt.scope(function()
      lost, kept = lt.ones(3), lt.ones(3):keep()
      return { lost + kept }
    end)
    assert.same({ 3, 3, 3 }, (result[1] + kept):totable())
    assert.raises("call :keep() on it", function()
      return lost + 1
    end)
  end)

  it("keep memory flat in a loop that makes large tensors and drops them", function()
    collectgarbage()
    local before, most = core.memory().used, 0
    for _ = 1, 100 do
      core.empty({ 2 ^ 22 }, "f32")
      most = math.max(most, core.memory().used - before)
    end
    assert.is_true(most < 30 * 2 ^ 24)
  end)
end)
