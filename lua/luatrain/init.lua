---The public library. Each name's module is loaded when the name is first used.

---Editors read this as plain code, and so know the types. When it runs, `require` only takes note.
local function public()
  -- One name a line, in order: `name = require("module"),` or `name = require("module").field,`
  return {
    dist = require("luatrain.dist"),
    options = require("luatrain.options").parse,
  }
end

---@type table<table, { module: string, field: string? }>
local targets = {}

---@param module string
---@param field? string
---@return table placeholder
local function refer_to(module, field)
  local placeholder = setmetatable({}, {
    __index = function(_, name)
      return refer_to(module, name)
    end,
  })
  targets[placeholder] = { module = module, field = field }
  return placeholder
end

setfenv(public, { require = refer_to })
local lt = public()

---What `lt` offers, loaded or not. The REPL completes names from it.
local names = {}
for name, placeholder in pairs(lt) do
  names[name], lt[name] = targets[placeholder], nil
end

setmetatable(lt, {
  names = names,
  __index = function(_, name)
    local target = names[name]
    if not target then return nil end
    local module = require(target.module)
    lt[name] = target.field == nil and module or module[target.field]
    return rawget(lt, name)
  end,
})

return lt
