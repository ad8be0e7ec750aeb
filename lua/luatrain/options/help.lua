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
  local aliases = {}
  for _, alias in ipairs(option.aliases) do
    aliases[#aliases + 1] = not option.listed[alias] and alias or nil
  end
  if aliases[1] then notes[#notes + 1] = "also --" .. table.concat(aliases, ", --") end
  return (option.help or "") .. (notes[1] and " (" .. table.concat(notes, "; ") .. ")" or "")
end

---@param lines string[] gets the option's lines
---@param option luatrain.Option
---@param alias? string the spelling to list, if not its name
local function describe(lines, option, alias)
  local flag = (option.type == "boolean" and "[no-]" or "") .. (alias or option.name)
  local text = alias and "the same as --" .. option.name or explanation(option)
  local line = "  --" .. flag .. (PLACEHOLDERS[option.type] or "")
  for word in text:gsub("default: ", "default:\0"):gmatch("%S+") do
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
  for _, title in ipairs(schema.titles) do
    lines[#lines + 1] = "\n" .. title
    local before = #lines
    for _, option in ipairs(schema.list) do
      if option.title == title then describe(lines, option) end
      for _, alias in ipairs(option.aliases) do
        if option.listed[alias] == title then describe(lines, option, alias) end
      end
    end
    if #lines == before then lines[before] = nil end
  end
  return table.concat(lines, "\n") .. "\n"
end

return help
