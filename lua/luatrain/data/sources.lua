---Reads the files of a data option as records: documents, pairs or conversations.
local errors = require("luatrain.errors")
local json = require("luatrain.json")
local log = require("luatrain.log")
local reader = require("luatrain.data.reader")
local rows = require("luatrain.data.rows")
local sniff = require("luatrain.data.sniff")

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
---@field controls? integer[] each record's control token
---@field records fun(): fun(): luatrain.Record? starts a pass over them

local SOURCE_NAMES = { "source", "prompt", "input", "src" }
local TARGET_NAMES = { "target", "completion", "output", "tgt" }
local CONTROL_NAMES = { "president", "speaker", "author" }
local SPEECH_NAMES = { "text", "speech", "transcript", "content" }

---@param form luatrain.TableForm
---@param chosen string?
---@param usual string[]
---@return string|integer? key
local function field(form, chosen, usual)
  for _, name in ipairs(chosen and { chosen:lower() } or usual) do
    if form.fields[name] then return form.fields[name] end
  end
end

---@param path string
---@param form luatrain.TableForm
---@param wanted string
local function refuse_fields(path, form, wanted)
  local names = require("luatrain.options.schema").sorted_names(form.fields)
  local has = names[1] and "the fields " .. table.concat(names, ", ")
    or form.columns and ("%d columns and no header that names them"):format(form.columns)
    or "neither columns nor JSON objects"
  errors.user("%s has %s. It needs %s.", path, has, wanted)
end

---@param opt table
---@return table<string, true> names that make a first row a header
local function header_names(opt)
  local names = { text = true }
  for _, list in ipairs({ SOURCE_NAMES, TARGET_NAMES, opt.control_field and CONTROL_NAMES or {} }) do
    for _, name in ipairs(list) do
      names[name] = true
    end
  end
  for _, option in ipairs({ "text_field", "source_field", "target_field", "control_field" }) do
    if opt[option] then names[opt[option]:lower()] = true end
  end
  return names
end

---@param path string
---@param opt table
---@param alone boolean whether it is the only file, so that its name's ending counts
---@return string kind
---@return luatrain.TableForm form
---@return table<string, string|integer> keys of the fields to read
local function examine(path, opt, alone)
  local wanted = opt.data_form ~= "auto" and opt.data_form or nil
  local control = opt.control_field ~= "auto" and opt.control_field or nil
  local form = sniff(path, header_names(opt), wanted == "pairs" or control ~= nil)
  if form.format == "json" and not next(form.fields) and wanted ~= "text" and wanted ~= "lines" then
    rows(path, form)() -- which says what is wrong with the first line
  end
  local label = opt.control_field and field(form, control, CONTROL_NAMES)
  local text = field(form, opt.text_field, label and SPEECH_NAMES or { "text" })
  local source, target =
    field(form, opt.source_field, SOURCE_NAMES), field(form, opt.target_field, TARGET_NAMES)
  local named = opt.source_field or opt.target_field
  if form.columns == 2 and not form.has_header and not named then
    source, target = 1, 2
  end
  if label or control then
    if not (label and text) then
      refuse_fields(path, form, "the fields that --control_field and --text_field name")
    end
    return "documents", form, { text = text, label = label }
  elseif wanted == "pairs" or named or (not wanted and not text and source and target) then
    if not (source and target) then
      refuse_fields(
        path,
        form,
        "two columns, source and target, or --source_field and --target_field"
      )
    end
    return "pairs", form, { source = source, target = target }
  elseif
    wanted == "messages" or (not wanted and form.format == "json" and form.fields.messages)
  then
    if not form.fields.messages then refuse_fields(path, form, "JSON Lines with messages") end
    return "messages", form, { messages = form.fields.messages }
  elseif text then
    return wanted == "lines" and "lines" or "documents", form, { text = text }
  elseif opt.text_field or (not wanted and form.format == "json") then
    refuse_fields(path, form, "a text field, or --text_field to name one")
  end
  local ending = path:lower():gsub("%.gz$", ""):match("%.(%w+)$")
  if not wanted and alone and (ending == "csv" or ending == "tsv" or ending == "json") then
    local form_of = ending == "json" and "one object on each line, or an array of them"
      or "a header that names a text column"
    local format =
      "%s needs %s. Or give --data_form pairs for two columns, or text to take it as it is."
    errors.user(format, path, form_of)
  end
  return wanted or "text", form, {}
end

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
---@param form luatrain.TableForm
---@param keys table<string, string|integer>
local function yield_rows(path, form, keys)
  local noted = false
  for row, line in rows(path, form) do
    local record = {}
    for role, key in pairs(keys) do
      local value = row[key]
      for name, other in pairs(value == nil and type(key) == "string" and row or {}) do
        if tostring(name):lower() == tostring(key):lower() then value = other end
      end
      if type(value) == "number" then value = json.encode(value) end
      if role == "messages" and not is_conversation(value) then
        errors.user("%s:%d: messages must be a list, each with a role and a content", path, line)
      elseif role ~= "messages" and type(value) ~= "string" then
        errors.user("%s:%d: the field %s is missing, or is not text", path, line, key)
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
---@return luatrain.Origin
function sources.aligned(source_path, target_path)
  local function yield_all()
    local next_source, next_target = reader.lines(source_path), reader.lines(target_path)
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
  return { kind = "pairs", paths = { source_path, target_path }, records = passes(yield_all) }
end

---@param paths string[] text files
---@param opt table
---@return luatrain.Origin
function sources.open(paths, opt)
  local kind, readings = nil, {}
  for i, path in ipairs(paths) do
    local own, form, keys = examine(path, opt, #paths == 1)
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
    kind, readings[i] = own, { form = form, keys = keys }
  end
  local function yield_all()
    for i, path in ipairs(paths) do
      if next(readings[i].keys) then
        yield_rows(path, readings[i].form, readings[i].keys)
      elseif kind == "lines" then
        for line in reader.lines(path) do
          if line:find("%S") then coroutine.yield({ text = line }) end
        end
      else
        coroutine.yield({ parts = reader.parts(path) })
      end
    end
  end
  local label = readings[1].keys.label
  local control_field = label and (readings[1].form.titles or {})[label] or label
  return { kind = kind, paths = paths, records = passes(yield_all), control_field = control_field }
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
