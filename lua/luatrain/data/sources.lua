---Reads the files of a data option as records: documents, pairs or conversations.
local errors = require("luatrain.util.errors")
local examine = require("luatrain.data.examine")
local json = require("luatrain.io.json")
local log = require("luatrain.util.log")
local reader = require("luatrain.io.text")
local rows = require("luatrain.data.rows")

local sources = {}

---@class luatrain.Record
---@field text? string
---@field parts? fun(): string? in place of `text`, for a whole file
---@field label? string the value of the control column
---@field source? string
---@field target? string
---@field messages? { role: string, content: string }[]

---@class luatrain.Origin
---@field kind "text"|"documents"|"lines"|"pairs"|"messages"
---@field paths string[]
---@field control_field? string the name of the control column, as the file spells it
---@field identity? table what its files hold
---@field reading table how they are read
---@field controls? integer[] each record's control token
---@field records fun(): fun(): luatrain.Record? starts a pass over them

---@param value any
---@return boolean
local function is_conversation(value)
  if type(value) ~= "table" or not value[1] then return false end
  for _, turn in ipairs(value) do
    if type(turn) ~= "table" or type(turn.role) ~= "string" or type(turn.content) ~= "string" then
      return false
    end
  end
  return true
end

---@param path string
---@param reading luatrain.Reading
local function yield_rows(path, reading)
  local noted = false
  for row, line in rows.read(path, reading.form) do
    local record = {}
    for role, key in pairs(reading.keys) do
      local value = row[key] or rows.field(row, key)
      if role == "messages" and not is_conversation(value) then
        errors.user("%s:%d: messages must be a list, each with a role and a content", path, line)
      elseif role ~= "messages" and type(value) ~= "string" then
        value = json.as_text(value)
          or errors.user("%s:%d: the field %s is missing, or is not text", path, line, key)
      end
      if value == "" and not noted then
        noted = true
        log.once("%s:%d: the %s is empty. Such rows are kept.", path, line, role)
      end
      record[role] = value
    end
    coroutine.yield(record)
  end
end

---@param yield_all fun()
---@return fun(): fun(): luatrain.Record?
local function passes(yield_all)
  return function()
    local thread = coroutine.create(yield_all)
    return function()
      local ok, record = coroutine.resume(thread)
      if not ok then error(record, 0) end
      return record
    end
  end
end

---Two files whose lines match.
---@param source_path string
---@param target_path string
---@param encoding? string
---@return luatrain.Origin
function sources.aligned(source_path, target_path, encoding)
  local function yield_all()
    local next_source, next_target =
      reader.lines(source_path, encoding), reader.lines(target_path, encoding)
    for line = 1, math.huge do
      local source, target = next_source(), next_target()
      if not source and not target then return end
      local has_source, has_target = (source or ""):find("%S"), (target or ""):find("%S")
      if has_source and has_target then
        coroutine.yield({ source = source, target = target })
      elseif has_source or has_target then
        local full, lacking = source_path, target_path
        if has_target then
          full, lacking = lacking, full
        end
        local state = source and target and "is blank there" or "has ended"
        errors.user(
          "%s:%d: this line has no partner, as %s %s. The lines must match.",
          full,
          line,
          lacking,
          state
        )
      end
    end
  end
  return {
    kind = "pairs",
    paths = { source_path, target_path },
    reading = { encoding },
    records = passes(yield_all),
  }
end

---@param paths string[] text files
---@param opt table
---@return luatrain.Origin
function sources.open(paths, opt)
  local kind, readings = nil, examine(paths, opt)
  for i, path in ipairs(paths) do
    local own, keys = readings[i].kind, readings[i].keys
    if own == "text" and #paths > 1 then own = "documents" end
    if kind and not keys.label ~= not readings[1].keys.label then
      errors.user("only one of %s and %s has the control column", paths[1], path)
    elseif kind and own ~= kind then
      errors.user(
        "%s holds %s, but %s holds %s. Keep one kind, or give --data_form.",
        paths[1],
        kind,
        path,
        own
      )
    end
    kind = own
  end
  local function yield_all()
    for i, path in ipairs(paths) do
      if readings[i].form then
        yield_rows(path, readings[i])
      elseif kind == "lines" then
        for line in reader.lines(path, opt.encoding) do
          if line:find("%S") then coroutine.yield({ text = line }) end
        end
      else
        coroutine.yield({ parts = reader.parts(path, opt.encoding) })
      end
    end
  end
  local label, reading = readings[1].keys.label, { { opt.encoding } }
  for i, each in ipairs(readings) do
    local form = each.form or {}
    reading[i + 1] = { each.keys, form.separator or "", form.quote or "", form.first_line or 0 }
  end
  local control_field = type(label) == "number" and readings[1].form.names[label] or label
  return {
    kind = kind,
    paths = paths,
    reading = reading,
    records = passes(yield_all),
    control_field = control_field,
  }
end

---All the text of some origins, to train a tokenizer on.
---@param origins luatrain.Origin[]
---@param extra? string more text
---@return fun(): string?
function sources.texts(origins, extra)
  return passes(function()
    if extra then coroutine.yield(extra) end
    for _, origin in ipairs(origins) do
      for record in origin.records() do
        for part in record.parts or function() end do
          coroutine.yield(part)
        end
        for _, turn in ipairs(record.messages or {}) do
          coroutine.yield(turn.role .. "\n" .. turn.content)
        end
        if record.text then coroutine.yield(record.text) end
        if record.source then
          coroutine.yield(record.source)
          coroutine.yield(record.target)
        end
      end
    end
  end)() --[[@as fun(): string?]]
end

return sources
