-- Runs the specs inside the host: build/luatrain spec/run.lua [busted's options] [files or folders]
local host = require("luatrain.util.host")

package.path = host.root .. "/?.lua;" .. host.root .. "/?/init.lua;" .. package.path

require("spec.support").isolate()

-- The library keeps state in C, so it is loaded once, as in any other process.
table.insert(arg, 1, "--no-auto-insulate")
table.insert(arg, 1, "--output=spec.support.report")
table.insert(arg, 1, "--helper=spec.support.assertions")
table.insert(arg, 1, "--lpath=")
table.insert(arg, 1, "--cpath=")
require("busted.runner")({ standalone = false })
