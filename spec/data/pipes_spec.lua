local fs = require("luatrain.io.fs")
local json = require("luatrain.io.json")
local support = require("spec.support")
local training = require("spec.support.training")

-- Runs a line of bash, in which @ stands for luatrain with these arguments.
local function shell(folder, line, arguments, ranks, status)
  local command = support.quote(support.command(training.words(arguments), ranks))
  local before, after = line:match("^(.-)@(.*)$")
  local result = support.execute({ "bash", "-c", before .. command .. after }, { cwd = folder })
  assert.equal(status or 0, result.status, result.stderr)
  return result
end

describe("a pipe", function()
  local TINY = training.TINY:gsub("%-%-data data.txt", "--max_steps 4")
  local folder, expected

  setup(function()
    folder = training.folder()
    training.tiny(folder, "--max_steps 4 --output_dir file")
    expected = training.metric(folder, "loss", "file")
    assert.equal(4, #expected)
  end)

  before_each(function()
    fs.remove_tree(folder .. "/run")
  end)

  it("trains as its file does, and resumes on the same bytes alone", function()
    shell(folder, "@ --data <(cat data.txt) --stop_after 2", TINY)
    training.says("give --data again", shell(folder, "@", TINY, nil, 2))
    training.says("is not what this run", shell(folder, "@ --data <(tac data.txt)", TINY, nil, 2))
    shell(folder, "cat data.txt | @ --data /dev/stdin", TINY)
    assert.same(expected, (training.metric(folder, "loss")))
  end)

  it("reaches every rank, compressed or not", function()
    local flags = TINY .. " --batch_size 4"
    for _, line in ipairs({
      "xz < data.txt | @ --data /dev/stdin",
      "mkfifo named; timeout 60 cp data.txt named & @ --data named",
    }) do
      fs.remove_tree(folder .. "/run")
      shell(folder, line, flags, 2)
      local losses = training.metric(folder, "loss")
      for i, loss in ipairs(expected) do
        assert.near(loss, losses[i], 1e-4)
      end
    end
    training.says("or a named pipe", shell(folder, "@ --data <(cat data.txt)", flags, 2, 2))
  end)

  it("is refused if nothing comes through it", function()
    training.says("nothing came through", shell(folder, "true | @ --data /dev/stdin", TINY, nil, 2))
  end)

  it("gives prompts as a file does, and so does JSON Lines", function()
    fs.write(folder .. "/p.txt", "\239\187\191to be\r\n")
    fs.write(folder .. "/p.jsonl", '{"prompt": "to be"}\n')
    for _, line in ipairs({ "@ < p.txt", "@ --prompts <(cat p.txt)", "@ --prompts p.jsonl" }) do
      local result = shell(folder, line, "generate --model file --json --max_tokens 1")
      assert.equal("to be", json.decode(result.stdout).prompt)
    end
  end)
end)
