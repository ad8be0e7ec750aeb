---Decides what the files of a data option hold, and which of their fields to read.
local errors = require("luatrain.util.errors")
local log = require("luatrain.util.log")
local rows = require("luatrain.data.rows")
local sniff = require("luatrain.data.sniff")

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
  local names = require("luatrain.util.sorted_names")(form.fields)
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

---Where most files are plain text, as in a folder of notes, a stray table or JSON file is text too.
---@param paths string[]
---@param opt table
---@return { kind: string, form: luatrain.TableForm, keys: table }[]
local function examine_all(paths, opt)
  local readings, plain = {}, 0
  for i, path in ipairs(paths) do
    local ok, kind, form, keys = pcall(examine, path, opt, #paths == 1)
    if not (ok or errors.is_failure(kind)) then error(kind, 0) end
    readings[i] = { kind = ok and kind, form = form, keys = keys, problem = not ok and kind }
    plain = plain + (kind == "text" and 1 or 0)
  end
  for i, reading in ipairs(readings) do
    if plain > #paths / 2 and reading.kind ~= "text" and reading.kind ~= "documents" then
      log.once("%s is read as plain text, as most of the files beside it are", paths[i])
      readings[i] = { kind = "text", form = { format = "text", fields = {} }, keys = {} }
    elseif reading.problem then
      error(reading.problem, 0)
    end
  end
  return readings
end

return examine_all
