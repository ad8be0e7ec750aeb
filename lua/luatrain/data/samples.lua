---Checks that rows are samples, and that a batch does not lose their other fields.
local errors = require("luatrain.util.errors")
local sorted_names = require("luatrain.util.sorted_names")

local samples = {}

local FIELDS = { ids = true, unscored = true, cuts = true, source = true, cut = true }
local CURE = "Give the loader a function that makes their batch, as { collate = fn }."

---The other fields whose rows the recipe was seen to read, through a batch's `samples`.
---@type table<string, true>
local read = {}

---@param row any
---@return string
local function describe(row)
  if type(row) ~= "table" then return "a " .. type(row) end
  local names = sorted_names(row)
  return names[1] and ("{ %s }"):format(table.concat(names, ", ")) or "a list of other things"
end

---@param row any
---@return integer[] ids
function samples.ids(row)
  local ids = type(row) == "table" and (row.ids or row)
  local empty = type(ids) == "table" and next(ids) == nil
  if empty or type(ids) == "table" and type(ids[1]) == "number" then return ids end
  local message = "a sample is a list of token ids, or has one as `ids`, but a row is %s. %s"
  return errors.user(message, describe(row), CURE)
end

---@param row table
---@return string? name of a field that no batch takes in
function samples.other_field(row)
  local first
  for name in pairs(row) do
    local other = type(name) == "string" and not (FIELDS[name] or name:find("^_"))
    if other and not (first and first < name) then first = name end
  end
  return first
end

---@param name string
local function refuse(name)
  errors.user("the rows have the field `%s`, which a batch of tokens would drop. %s", name, CURE)
end

---If a batch's rows have other fields, watches whether anything reads its `samples`.
---@param batch luatrain.Batch
function samples.guard(batch)
  local rows, name = batch.samples, nil
  for _, row in ipairs(rows) do
    name = name or samples.other_field(row)
  end
  if not name or read[name] then return end
  batch.samples = nil
  setmetatable(batch, {
    unread = name,
    __index = function(_, key)
      if key == name then refuse(name) end
      if key ~= "samples" then return nil end
      read[name] = true
      return rows
    end,
  })
end

---Refuses batches whose rows have fields that nothing has read.
---@param batches luatrain.Batch[]
function samples.check_read(batches)
  for _, batch in ipairs(batches) do
    local name = (getmetatable(batch) or {}).unread
    if name and not read[name] then refuse(name) end
  end
end

return samples
