---Decides what the files of a data option hold, and which of their fields to read.
local errors = require("luatrain.util.errors")
local log = require("luatrain.util.log")
local note_guesses = require("luatrain.data.notes")
local reader = require("luatrain.io.text")
local rows = require("luatrain.data.rows")
local sniff = require("luatrain.data.sniff")
local utf8 = require("luatrain.util.utf8")

---@class luatrain.Reading
---@field kind string
---@field form? luatrain.SniffedForm nil for plain text
---@field keys table<string, string|integer> of the field to read for each role

local TABLES = { csv = true, tsv = true, json = true }
local PAIRS = "two columns, source and target, or --source_field and --target_field, by name or by "
  .. "number. If its first row is a pair, give --no-data_header"
local TWICE = "%s: the header %s has %s twice. Give --text_field, or --source_field and "
  .. "--target_field, by exact name or by number. If that row is a pair, give --no-data_header."
local NO_TEXT = "%s needs a header that names a text column, or JSON objects on lines or in an "
  .. "array. Or give --data_form pairs for two columns, or text to take it as it is."
local USUAL = {
  text = { "text" },
  source = { "source", "prompt", "input", "src" },
  target = { "target", "completion", "output", "tgt" },
  control = { "president", "speaker", "author" },
  speech = { "text", "speech", "transcript", "content" },
  messages = { "messages" },
}

---@param path string
---@param form luatrain.SniffedForm?
---@param chosen string? an option's value: a name, or a column's number
---@param usual string[]
---@return string|integer? key
local function field(path, form, chosen, usual)
  if not form then return nil end
  for _, name in ipairs(chosen and { chosen } or usual) do
    local alike, exact = {}, {}
    for column, own in ipairs(form.names) do
      alike[#alike + 1] = own:lower() == name:lower() and column or nil
      exact[#exact + 1] = (chosen or not form.columns) and own == name and column or nil
    end
    local found = exact[1] and exact or alike
    if found[2] and form.columns then
      errors.user(TWICE, path, utf8.quoted(form.first.text), name)
    end
    if found[1] then return form.columns and found[1] or form.names[found[1]] end
  end
  local number = chosen and tonumber(chosen:match("^[1-9]%d*$") or "")
  if form.columns then return number and number <= form.columns and number or nil end
  return chosen and rows.field(form.first, chosen) ~= nil and chosen or nil
end

---Columns that have no usual names are a pair. Of more than two, only TSV's first two are, and not
---if the first is a number or an id.
---@param form luatrain.SniffedForm?
---@param opt table
---@return boolean
local function starts_with_pair(form, opt)
  if not (form and form.columns) or form.first.known > 0 and not opt.data_header then
    return false
  end
  local numbered = form.rows[#form.rows][1]:find("^%S*%d$")
  return form.columns == 2 or form.columns > 2 and form.separator == "\t" and not numbered
end

---@param path string
---@param opt table
---@param alone boolean whether it is the only file, so that its extension must fit
---@return luatrain.Reading
local function examine(path, opt, alone)
  local wanted = opt.data_form ~= "auto" and opt.data_form or nil
  local control = opt.control_field ~= "auto" and opt.control_field or nil
  local named, names = opt.source_field or opt.target_field, {}
  for _, role in ipairs({ "text", "source", "target", opt.control_field and "control" }) do
    for _, name in ipairs(USUAL[role]) do
      names[name], names[(opt[role .. "_field"] or name):lower()] = true, true
    end
  end
  local paired, tabular = wanted == "pairs" or named, opt.data_separator or opt.data_header
  local form =
    sniff(path, names, opt, (paired or tabular or control or opt.text_field) and true or false)
  local function refuse(need)
    local has = form
        and form.names[1]
        and "the fields " .. table.concat(form.names, ", "):sub(1, 400)
      or form and ("%d columns and no header that names them"):format(form.columns or 0)
      or "neither columns nor JSON objects"
    errors.user("%s has %s. It needs %s.", path, has, need)
  end
  local label = opt.control_field and field(path, form, control, USUAL.control)
  local texts = label and USUAL.speech or USUAL.text
  local text = not paired and field(path, form, opt.text_field, texts)
  if label or control then
    if not (label and text) then refuse("the fields that --control_field and --text_field name") end
    return { kind = "documents", form = form, keys = { text = text, label = label } }
  elseif paired or not (wanted or text or opt.text_field) then
    local source = field(path, form, opt.source_field, USUAL.source)
    local target = field(path, form, opt.target_field, USUAL.target)
    local keys = source and target and { source = source, target = target }
      or not (source or target or named)
        and starts_with_pair(form, opt)
        and { source = 1, target = 2 }
    if keys then return { kind = "pairs", form = form, keys = keys } end
    if paired then refuse(PAIRS) end
  end
  local messages = form and not form.columns and field(path, form, nil, USUAL.messages)
  if wanted == "messages" or not wanted and messages then
    if not messages then refuse("JSON Lines with messages") end
    return { kind = "messages", form = form, keys = { messages = messages } }
  elseif text then
    local kind = wanted == "lines" and "lines" or "documents"
    return { kind = kind, form = form, keys = { text = text } }
  elseif opt.text_field or not wanted and form and not form.columns then
    refuse("a text field, or --text_field to name one")
  elseif tabular or not wanted and alone and TABLES[reader.extension(path)] then
    errors.user(NO_TEXT, path)
  end
  return { kind = wanted or "text", keys = {} }
end

---Where most files are plain text, as in a folder of notes, a stray table or JSON file is text too.
---@param paths string[]
---@param opt table
---@return luatrain.Reading[]
local function examine_all(paths, opt)
  local readings, plain, said = {}, 0, {}
  for i, path in ipairs(paths) do
    local ok, reading = pcall(examine, path, opt, #paths == 1)
    if not (ok or errors.is_failure(reading)) then error(reading, 0) end
    readings[i], plain = reading, plain + (reading.kind == "text" and 1 or 0)
  end
  for i, reading in ipairs(readings) do
    if plain > #paths / 2 and reading.kind ~= "text" and reading.kind ~= "documents" then
      log.once("%s is read as plain text, as most of the files beside it are", paths[i])
      readings[i] = { kind = "text", keys = {} }
    elseif not reading.kind then
      error(reading, 0)
    elseif reading.form then
      note_guesses(paths[i], reading, opt, said)
    end
  end
  return readings
end

return examine_all
