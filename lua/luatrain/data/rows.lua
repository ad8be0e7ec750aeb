---Reads the rows of JSON Lines, CSV and TSV.
local csv = require("luatrain.data.csv")
local errors = require("luatrain.util.errors")
local json = require("luatrain.io.json")
local log = require("luatrain.util.log")
local reader = require("luatrain.io.text")

---@param path string
---@param form luatrain.TableForm
---@param number integer
---@param count integer
local function refuse_columns(path, form, number, count)
  local need = form.has_header and "the header has " .. form.columns or "a pair needs 2"
  local cure = count < form.columns and "Add the missing field."
    or form.quote and "Put quotation marks around a field that holds the separator."
    or "Remove the extra tab, or use CSV."
  local columns = require("luatrain.util.format").some(count, "column")
  errors.user("%s:%d: %s, but %s. %s", path, number, columns, need, cure)
end

---@param path string
---@param line string
---@param number integer
---@return table
local function read_object(path, line, number)
  local ok, row = pcall(json.decode, line)
  if ok and type(row) == "table" and row[1] == nil then return row end
  local problem = ok and "not a JSON object" or tostring(row)
  return errors.user("%s:%d: %s. JSON Lines has one object on each line.", path, number, problem)
end

---@param path string
---@return fun(): table?, integer objects and their places, which stand for line numbers
local function items(path)
  local list, place = reader.json(path), 0
  return function()
    place = place + 1
    local item = list[place]
    if item ~= nil and (type(item) ~= "table" or item[1] ~= nil) then
      errors.user("%s: item %d of the array is not a JSON object", path, place)
    end
    return item, place
  end
end

---A spreadsheet quotes fields in TSV too, but a corpus's quotation marks are text. Only the user knows.
---@param row string[]
---@return boolean
local function looks_quoted(row)
  local all = true
  for _, field in ipairs(row) do
    local quoted = field:byte() == 34 and field:byte(-1) == 34
    if quoted and field:find('""', 1, true) then return true end
    all = all and quoted
  end
  return all
end

---Blank rows, titles and headers are passed over.
---@param path string
---@param form luatrain.TableForm
---@return fun(): table?, integer rows and the numbers of their first lines
local function rows(path, form)
  if form.array then return items(path) end
  local next_line, skipped, literal = reader.lines(path), form.skipped, not form.quote
  local header = form.has_header and table.concat(form.titles, "\0", 1, form.columns)
  if skipped then
    log.once("%s:%d: skipping a title or a header: %.60s", path, skipped.line, skipped.text)
  end
  return function()
    for line, number in next_line do
      if number >= (form.first_line or 1) and line:find("[^%s\26]") then -- DOS ends a file with 26
        if form.format == "json" then return read_object(path, line, number), number end
        local row = csv.split(line, form, next_line)
          or errors.user("%s:%d: a quotation starts here, and never ends", path, number)
        local filled = csv.filled(row)
        if filled > form.columns or filled > 0 and #row < form.columns then
          refuse_columns(path, form, number, filled > form.columns and filled or #row)
        elseif header and filled > 1 and table.concat(row, "\0", 1, form.columns) == header then
          log.once("%s:%d: skipping the header, which comes again", path, number)
        elseif filled > 0 then
          if literal and looks_quoted(row) then
            local format =
              "%s:%d: in TSV, these quotation marks are text. If they are not, save it as CSV."
            log.once(format, path, number)
            literal = false
          end
          return row, number
        end
      end
    end
    return nil, 0
  end
end

return rows
