local host = require("luatrain.util.host")
local training = require("spec.support.training")

describe("generation with a sharded model", function()
  it("takes other prompts, other lengths or no prompt on each rank", function()
    local script = { host.root .. "/spec/generate/sharded.lua" }
    assert.equal("gpt2\nllama3\nt5\n", training.run(nil, script, { ranks = 2 }).stdout)
  end)
end)
