-- Files as people save them.
local fs = require("luatrain.io.fs")
local input = require("luatrain.data.input")
local log = require("luatrain.util.log")
local reader = require("luatrain.io.text")
local support = require("spec.support")

local function read(bytes, name, form)
  local path = fs.join(support.temp_folder({ [name] = bytes }), name)
  local records, notes = {}, {}
  log.sink = function(text)
    notes[#notes + 1] = text
  end
  local ok, problem = pcall(function()
    for record in input.open(path, "--data", { data_form = form }).origin.records() do
      records[#records + 1] = record.parts and reader.start(path, math.huge)
        or record.text
        or record.source .. "=" .. record.target
    end
  end)
  log.sink = nil
  return ok and records or tostring(problem), table.concat(notes)
end

local function through(command)
  return function(text)
    return support.execute({ "sh", "-c", command }, { stdin = text }).stdout
  end
end

local function replacing(old, new)
  return function(text)
    return (text:gsub(old, new))
  end
end

local SAVED = {
  ["a byte-order mark"] = replacing("^", "\239\187\191"),
  CRLF = replacing("\n", "\r\n"),
  CR = replacing("\n", "\r"),
  ["UTF-16"] = through("iconv -f utf-8 -t utf-16"),
  ["UTF-16 without a mark"] = through("iconv -f utf-8 -t utf-16be"),
  ["Windows-1252"] = through("iconv -f utf-8 -t windows-1252"),
  gzip = through("gzip"),
}

local PAIRS = { "Yes, please=Ja bitte", "The café=Das Café für 3 €" }
local CLEAN = {
  ["my pairs é.csv"] = {
    'source,target\n"Yes, please",Ja bitte\nThe café,Das Café für 3 €\n',
    PAIRS,
  },
  ["p.tsv"] = { "Yes, please\tJa bitte\nThe café\tDas Café für 3 €\n", PAIRS },
  ["d.jsonl"] = { '{"text": "a café"}\n{"text": "b"}\n', { "a café", "b" } },
  ["t.txt"] = { "a café\n\nand more\n", { "a café\n\nand more\n" } },
}

describe("a file", function()
  for how, save in pairs(SAVED) do
    it("in " .. how .. " gives the clean file's result", function()
      for name, clean in pairs(CLEAN) do
        assert.same(clean[2], (read(save(clean[1]), name)))
      end
      for name, text in pairs({
        ["c.yml"] = "data: a café\n",
        ["c.json"] = '{"data": "a café"}\n',
      }) do
        local path = fs.join(support.temp_folder({ [name] = save(text) }), name)
        local result = support.run({
          "-e",
          ("print(require('luatrain.options.config').read(%q).data)"):format(path),
        })
        assert.equal("a café\n", result.stdout)
      end
    end)
  end

  for how, text in pairs({
    ["no last newline"] = "source,target\na,b\nc,d",
    ["blank lines"] = "\nsource,target\n\na,b\n,\nc,d\n\n",
    ["a title"] = "My pairs\n\nsource,target\na,b\nc,d\n",
    ["semicolons"] = "source;target\na;b\nc;d\n",
    ["spaces after commas"] = 'source, target\na, b\nc, "d"\n',
    ["single quotes"] = "'source','target'\n'a','b'\n'c','d'\n",
    ["other case and order"] = "id,TARGET,Source\n1,b,a\n2,d,c\n",
    ["languages as a header"] = "English\tGerman\na\tb\nc\td\n",
    ["a JSON array"] = '[\n {"Source": "a", "target": "b"},\n {"source": "c", "target": "d"}\n]',
  }) do
    it("with " .. how .. " gives its pairs", function()
      assert.same({ "a=b", "c=d" }, (read(text, "pairs", "pairs")))
    end)
  end

  for note, text in pairs({
    ["d:1: skipping a title or a header: My pairs"] = "My pairs\n\nsource,target\na,b\n",
    ["d:2: in TSV, these quotation marks are text"] = 'a\tb\n"c ""x"""\td\n',
    ["d:2: the source is empty"] = "source,target\n,b\n",
  }) do
    it("gets the note " .. note, function()
      assert.matches(note, select(2, read(text, "d")), 1, true)
    end)
  end

  for message, text in pairs({
    ["d:2: this is not UTF-8 text"] = "a\n\239\240\232\226\229\242 \236\232\240\n", -- Windows-1251
    ["is a zip file or an Office document"] = "PK\3\4rest",
    ["cannot read"] = through("gzip")(("some text\n"):rep(99)):sub(1, -12),
  }) do
    it("is refused: " .. message, function()
      assert.matches(message, read(text, "d"), 1, true)
    end)
  end

  it("that is a stray table among notes is text, but not among other tables", function()
    local function kind(files)
      files["settings.json"] = '{"theme": "dark"}'
      log.sink = function() end
      local ok, found = pcall(input.open, support.temp_folder(files), "--data", {})
      log.sink = nil
      return ok and found.origin.kind or tostring(found)
    end
    assert.equal("documents", kind({ ["a.md"] = "one", ["b.md"] = "two" }))
    assert.matches("has the fields theme", kind({ ["a.jsonl"] = '{"text": "one"}' }))
  end)

  it("keeps a character and a CRLF that lie across two parts", function()
    for lead = 2 ^ 20 - 8, 2 ^ 20 - 3 do
      local start = "a\r\n" .. ("x"):rep(lead)
      assert.is_true(read(start .. "€\r\nb", "t.txt")[1] == start:gsub("\r", "") .. "€\nb")
    end
  end)
end)
