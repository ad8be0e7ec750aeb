---`luatrain new NAME [RECIPE]`: copies a recipe and its model into the current folder.
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local recipes = require("luatrain.io.recipes")

local MODELS =
  { gpt2 = "gpt2", gpt2_trainer = "gpt2", t5 = "t5", t5_finetune = "t5", cot = "reasoner" }

local OWN_MODEL = [[
-- The model is the file beside this one, with --model too.
opt.arch = opt.arch or arg[0]:gsub("[^/]*$", %q, 1)
]]

---@param words string[]
local function new(words)
  local name = words[1] and words[1]:gsub("%.lua$", "")
  if not name or words[3] or not name:find("^[%w_][%w_-]*$") then
    errors.user("usage: luatrain new NAME [RECIPE]. NAME has letters, digits, _ and -.")
  end
  local from = words[2] or MODELS[name] and name or "gpt2"
  if not MODELS[from] then
    errors.user("new copies gpt2, gpt2_trainer, t5, t5_finetune or cot, not %s", from)
  end
  local recipe, model = name .. ".lua", name .. "_model.lua"
  for _, path in ipairs({ recipe, model }) do
    if fs.kind(path) then errors.user("%s is already there. Choose another name.", path) end
  end
  local text = fs.read(recipes.path(from))
    :gsub('local %w+ = require%("luatrain%.models%.%w+"%)\n', "")
    :gsub("%(opt%.arch and (lt%.pretrained%.arch%(opt%.arch%)) or %w+%)", "%1")
    :gsub("\nlocal run = lt%.Run", function(start)
      return "\n" .. OWN_MODEL:format(model) .. start
    end)
  fs.write(model, fs.read(fs.join(host.root, "lua/luatrain/models", MODELS[from] .. ".lua")))
  fs.write(recipe, text)
  print(("wrote %s and %s. Edit them, and run: luatrain %s"):format(recipe, model, recipe))
end

return new
