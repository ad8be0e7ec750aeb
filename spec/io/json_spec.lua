local json = require("luatrain.io.json")

describe("JSON", function()
  it("tells an empty object from an empty array, whatever its strings hold", function()
    local text = '{"a":{},"b":[],"c":[{},"{}","\\"{ }"],"\255empty":null}'
    assert.equal(text, json.encode(json.decode(text)))
    assert.equal(json.null, json.decode("[null]")[1])
    assert.is_false(json.decode("false"))
  end)

  it("reads back each double and each byte that it writes", function()
    local bytes = {}
    for byte = 0, 255 do
      bytes[byte + 1] = string.char(byte)
    end
    local values = { 0.1, 1 / 3, -2 ^ 53, 2 ^ -1074, 1.7976931348623157e308, table.concat(bytes) }
    assert.same(values, json.decode(json.encode(values)))
    assert.equal(-math.huge, 1 / json.decode("-0.0"))
  end)

  it("reads NaN and Infinity as Python writes them, but not within strings", function()
    local list =
      json.decode('[NaN, Infinity,-Infinity,"NaN \\"Infinity\\\\", null, {"a": -Infinity}, -1]')
    assert.is_true(list[1] ~= list[1])
    local rest = { math.huge, -math.huge, 'NaN "Infinity\\', json.null, { a = -math.huge }, -1 }
    assert.same(rest, { unpack(list, 2) })
  end)

  it("joins a surrogate pair, and leaves an escaped backslash alone", function()
    assert.same(
      { "😀😀", "\\ud83d" },
      json.decode('["\\ud83d\\ude00\\uD83D\\uDE00", "\\\\ud83d"]')
    )
  end)

  it("can keep the order of keys and the spelling of numbers", function()
    local object = json.decode('{"z": 1.50, "a": 9007199254740993, "m": 12}', nil, true)
    local keys = json.keys(object)
    assert.same({ "z", "a", "m" }, { unpack(keys) })
    for i, text in ipairs({ "1.50", "9007199254740993", "12" }) do
      assert.equal(text, json.as_text(object[keys[i]]))
    end
    assert.is_nil(json.keys(json.decode("[]", nil, true)))
  end)

  it("refuses what is not JSON, with the line", function()
    local deep = ("["):rep(201) .. ("]"):rep(201)
    local wrong = {
      "",
      "[1,]",
      "1NaN",
      "NaNa",
      "{NaN:1}",
      "{} x",
      '{} "a',
      "[1]\0",
      '"\\ude00"',
      '"\\ud83d\\u0041"',
      deep,
    }
    for _, text in ipairs(wrong) do
      assert.raises("f:2: not valid JSON", function()
        json.decode("\n" .. text, "f")
      end, 2)
    end
    assert.is_table(json.decode(deep:sub(2, -2)))
  end)
end)
