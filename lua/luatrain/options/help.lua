---The text of a recipe's --help.
local host = require("luatrain.util.host")
local recipes = require("luatrain.io.recipes")

local WIDTH, MARGIN = 100, 28
local PLACEHOLDERS = { integer = " N", number = " X", string = " TEXT" }

---@param option luatrain.Option
---@return string?
local function default_text(option)
  if option.ignored then return "ignored" end
  if option.translate then return nil end
  if option.default == nil then return "default: none" end
  return "default: " .. (option.default == "" and '""' or tostring(option.default))
end

---@param option luatrain.Option
---@return string
local function explanation(option)
  local notes = {}
  if option.choices then notes[1] = table.concat(option.choices, ", ") end
  notes[#notes + 1] = default_text(option)
  if option.aliases[1] then
    notes[#notes + 1] = "also --" .. table.concat(option.aliases, ", --")
  end
  return (option.help or "") .. (notes[1] and " (" .. table.concat(notes, "; ") .. ")" or "")
end

---@param lines string[] gets the option's lines
---@param option luatrain.Option
local function describe(lines, option)
  local flag = option.type == "boolean" and "[no-]" .. option.name or option.name
  local line = "  --" .. flag .. (PLACEHOLDERS[option.type] or "")
  for word in explanation(option):gsub("default: ", "default:\0"):gmatch("%S+") do
    if #line + 1 + #word > WIDTH then
      lines[#lines + 1], line = line, ""
    end
    line = line .. (" "):rep(math.max(1, MARGIN - #line)) .. word:gsub("%z", " ")
  end
  lines[#lines + 1] = line
end

---@param schema luatrain.OptionSchema
---@return string
local function help(schema)
  local recipe = host.recipe
  local lines = { ("Usage: luatrain %s [options]"):format(recipe and recipe.name or "RECIPE") }
  local description = recipe and recipes.description(recipe.path) or {}
  if description[1] then lines[2] = "\n" .. table.concat(description, "\n") end
  local shown = {}
  for _, first in ipairs(schema.list) do
    if not shown[first.title] then
      shown[first.title], lines[#lines + 1] = true, "\n" .. first.title
      for _, option in ipairs(schema.list) do
        if option.title == first.title then describe(lines, option) end
      end
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

return help
