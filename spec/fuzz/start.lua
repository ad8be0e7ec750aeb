-- Sets up the library for fuzz.c, and returns the target that FUZZ_TARGET names.
local root = ...
package.path = ("%s/?.lua;%s/lua/?.lua;%s/lua/?/init.lua;%s"):format(root, root, root, package.path)
jit.off()
require("luatrain.util.host").root = root
require("luatrain.ops")
require("luatrain._core").threads(1)
require("luatrain.util.log").sink = function() end

local targets = require("spec.fuzz.targets")
local folder = assert(os.getenv("FUZZ_FOLDER"))
return function(bytes)
  targets.try(os.getenv("FUZZ_TARGET"), bytes, folder)
end
