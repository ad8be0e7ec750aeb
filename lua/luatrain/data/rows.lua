---Reads JSON Lines, CSV and TSV. A file's form is found from its first lines, not from its name.
local errors = require("luatrain.errors")
local json = require("luatrain.json")
local reader = require("luatrain.data.reader")

local rows = {}

---@class luatrain.TableForm
---@field format "json"|"table"|"text"
---@field fields table<string, string|integer> the key of each field that a row has, by lower-case name
---@field separator? string
---@field quote? string nil in TSV
---@field columns? integer
---@field titles? string[] the first row
---@field has_header? boolean

local SNIFFED_LINES = 100

---Splits one record. A quoted field may go on over more lines.
---@param line string
---@param form { separator: string, quote: string? }
---@param next_line fun(): string?
---@return string[]? fields nil if a quotation never ends
local function split(line, form, next_line)
  local fields, at, quote = {}, 1, form.quote
  repeat
    local parts = {}
    local opens = quote and line:match("^ *" .. quote .. "()", at)
    at = opens or at
    while opens do
      local close = line:find(quote --[[@as string]], at, true)
      if close then
        opens = line:sub(close + 1, close + 1) == quote -- a doubled one is text
        parts[#parts + 1], at =
          line:sub(at, opens and close or close - 1), close + (opens and 2 or 1)
      else
        parts[#parts + 1], at, line = line:sub(at) .. "\n", 1, next_line() --[[@as string]]
        if not line then return nil end
      end
    end
    local stop = line:find(form.separator, at, true)
    fields[#fields + 1] = table.concat(parts) .. line:sub(at, (stop or 0) - 1)
    at = (stop or 0) + 1
  until not stop
  return fields
end

---@param lines string[]
---@param separator string
---@return string? quote the mark with which more fields both start and end
local function likely_quote(lines, separator)
  if separator == "\t" then return nil end
  local text = separator .. table.concat(lines, separator .. separator) .. separator
  local function score(mark)
    local starts, ends =
      select(2, text:gsub(separator .. mark, "")), select(2, text:gsub(mark .. separator, ""))
    return starts <= ends + 1 and starts or 0
  end
  return score("'") > math.max(score('"'), #lines > 20 and 1 or 0) and "'" or '"'
end

---@param lines string[]
---@param separator string
---@return luatrain.TableForm form
---@return number regularity the share of records that have the first one's columns
---@return string[] first
local function try_separator(lines, separator)
  local form =
    { format = "table", fields = {}, separator = separator, quote = likely_quote(lines, separator) }
  local taken, records, same, first = 0, 0, 0, nil
  local function next_line()
    taken = taken + 1
    return lines[taken]
  end
  for line in next_line do
    local fields = split(line, form, next_line)
    if not fields then break end
    first = first or fields
    records, same = records + 1, same + (#fields == #first and 1 or 0)
  end
  form.columns = first and #first or 0
  return form, same / math.max(records, 1), first or {}
end

---@param line string?
---@return table? object
local function as_object(line)
  if not (line and line:find("^%s*{")) then return nil end
  local ok, value = pcall(json.decode, line)
  return ok and value or nil
end

---@param path string
---@param names table<string, true> in lower case: a first row with any of them is a header
---@param wants_table boolean whether two columns of CSV without a header count as one
---@return luatrain.TableForm
function rows.sniff(path, names, wants_table)
  local lines = {}
  for line in reader.lines(path) do
    lines[#lines + 1] = line:find("%S") and line or nil
    if #lines == SNIFFED_LINES then break end
  end
  local object, best, most = as_object(lines[1]), { format = "text", fields = {} }, 0
  for key in pairs(object or {}) do
    best.format, best.fields[key:lower()] = "json", key
  end
  if object then return best end
  for _, separator in ipairs({ "\t", ",", ";" }) do
    local form, regularity, first = try_separator(lines, separator)
    for column, name in ipairs(first) do
      first[column] = name:match("^%s*(.-)%s*$")
      form.titles, name = first, first[column]:lower()
      form.fields[name], form.has_header =
        form.fields[name] or column, form.has_header or names[name]
    end
    local alone = form.columns == 1
      and separator == ","
      and (#lines > 1 and path:lower():find("%.[ct]sv$") or wants_table)
    local headed = form.has_header and (form.columns > 1 and regularity > 0.5 or alone)
    local paired = form.columns == 2 and regularity >= (wants_table and 0 or 0.9)
    local score = headed and 4 + math.min(form.columns, 2) + regularity
      or paired and separator == "\t" and 1 + regularity
      or form.columns > 1 and wants_table and regularity * (paired and 1 or 0.5)
    if not form.has_header then form.fields = {} end
    if score and score > most then
      best, most = form, score
    end
  end
  return best
end

---@param path string
---@param form luatrain.TableForm
---@param number integer
---@param count integer
local function refuse_columns(path, form, number, count)
  local need = form.has_header and "the header has " .. form.columns or "a pair needs 2"
  local cure = count < form.columns and "Add the missing field."
    or form.quote and "Put quotation marks around a field that holds the separator."
    or "Remove the extra tab, or use CSV."
  errors.user(
    "%s:%d: %d column%s, but %s. %s",
    path,
    number,
    count,
    count == 1 and "" or "s",
    need,
    cure
  )
end

---Blank lines and the header are passed over.
---@param path string
---@param form luatrain.TableForm
---@return fun(): table?, integer rows and the numbers of their first lines
function rows.each(path, form)
  local next_line, header_due = reader.lines(path), form.has_header
  return function()
    for line, number in next_line do
      if line:find("%S") then
        if form.format == "json" then
          local ok, row = pcall(json.decode, line)
          if ok and type(row) == "table" then return row, number end
          errors.user("%s:%d: %s", path, number, ok and "not a JSON object" or tostring(row))
        end
        local row = split(line, form --[[@as any]], next_line)
          or errors.user("%s:%d: a quotation starts here, and never ends", path, number)
        if #row ~= form.columns then refuse_columns(path, form, number, #row) end
        if not header_due then return row, number end
        header_due = false
      end
    end
    return nil, 0
  end
end

return rows
