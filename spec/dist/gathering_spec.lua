local cuda = require("spec.cuda.support")
local host = require("luatrain.util.host")
local training = require("spec.support.training")

describe("full sharding in bf16", function()
  for _, device in ipairs({ "cpu", cuda.available and not cuda.real and "cuda" or nil }) do
    it("gathers bf16 on " .. device .. ", and exact f32 when any rank reads that", function()
      local options = device == "cuda" and cuda.options({}, { ranks = 2 }) or { ranks = 2 }
      local result = training.run(nil, { host.root .. "/spec/dist/gathering.lua", device }, options)
      assert.equal(10, select(2, result.stdout:gsub("\n", "")), result.stdout)
    end)
  end
end)
