---Makes runs live: they can be paused and attached to, and their code can be reloaded.
local Control = require("luatrain.live.control")
local Run = require("luatrain.run")
local reloading = require("luatrain.live.reloading")

Run._live = { on_resume = reloading, open_control = Control.open }

return { Run = Run }
