---`lt.dist`: the job's ranks, and `parallel`, which spreads a model over them.
---@class luatrain.Dist
local dist = require("luatrain.dist")

dist.parallel = require("luatrain.parallel")

return dist
