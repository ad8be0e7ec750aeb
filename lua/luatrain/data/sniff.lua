---Finds a file's form from its first lines: JSON Lines, a table and its header, or plain text.
local csv = require("luatrain.data.csv")
local errors = require("luatrain.util.errors")
local json = require("luatrain.io.json")
local reader = require("luatrain.io.text")

---@class luatrain.TableForm
---@field format "json"|"table"|"text"
---@field array? boolean the objects are in one JSON array, not one on each line
---@field spaced? boolean a space follows each separator
---@field fields table<string, string|integer> the key of each field that a row has, by lower-case name
---@field separator? string
---@field quote? string nil in TSV
---@field columns? integer without empty ones at the end
---@field titles? string[] the header
---@field has_header? boolean whether it names a field that is looked for
---@field first_line? integer of the first row of data
---@field skipped? { line: integer, text: string } a title or a header above that, to tell the user of

local SNIFFED_LINES, SNIFFED_BYTES, MOST_TITLE_ROWS = 100, 2 ^ 22, 8

---Words that head the columns of pairs.
local LABELS = " arabic chinese czech deutsch dutch english englisch french german hindi italian japanese "
  .. "korean polish portuguese russian spanish turkish ar cs de en es fr hi it ja ko nl pl pt ru tr zh "
  .. "deu eng fra spa original translation question answer sentence instruction response "

---@alias luatrain.SniffedRow { line: integer, text: string, fields: string[] }

---@param lines string[]
---@param dialect luatrain.Dialect
---@return luatrain.SniffedRow[] rows without the blank ones
local function rows_of(lines, dialect)
  local rows, taken = {}, 0
  local function next_line()
    taken = taken + 1
    return lines[taken]
  end
  for text in next_line do
    local line = taken
    local fields = csv.split(text, dialect, next_line)
    if not fields then break end
    for i, field in ipairs(fields) do
      fields[i] = field:match("^.*%S", field:find("%S") or #field + 1) or ""
    end
    if csv.filled(fields) > 0 then
      rows[#rows + 1] = { line = line, text = text, fields = fields }
    end
  end
  return rows
end

---@param row luatrain.SniffedRow
---@param names table<string, true>
---@return boolean
local function has_name(row, names)
  for _, field in ipairs(row.fields) do
    if names[field:lower()] then return true end
  end
  return false
end

---@param row luatrain.SniffedRow
---@return boolean
local function is_labels(row)
  local a, b = row.fields[1]:lower(), (row.fields[2] or "?"):lower()
  local function known(word)
    return word:find("^%a+$") and LABELS:find(" " .. word .. " ", 1, true) ~= nil
  end
  return csv.filled(row.fields) == 2 and known(a) and known(b) and a ~= b or false
end

---Without a header, only a comment or a blank line shows that a row is a title, and not a broken pair.
---@param rows luatrain.SniffedRow[]
---@param names table<string, true>
---@return integer top the header's place among the rows, or else the first row of data's
local function find_top(rows, names)
  local top = 1
  for i = 1, math.min(#rows - 1, MOST_TITLE_ROWS) do
    local filled = csv.filled(rows[i].fields)
    local comment = rows[i].text:find("^#") and not rows[i + 1].text:find("^#.*\t")
    if (has_name(rows[i], names) or is_labels(rows[i])) and not comment then
      if i == 1 or filled > 1 or top == i then return i end
    end
    local apart = filled == 1 and rows[i + 1].line > rows[i].line + 1
    if apart or top == i and (comment and filled == 1 or rows[i].text:find("^sep=.$")) then
      top = i + 1
    end
    if
      filled > 1
      and filled == csv.filled(rows[i + 1].fields)
      and not has_name(rows[i + 1], names)
    then
      break
    end
  end
  return top
end

---@param lines string[]
---@param separator string
---@param names table<string, true>
---@return luatrain.TableForm form
---@return number regularity the share of rows that have the first one's columns
local function try_separator(lines, separator, names)
  ---@type luatrain.TableForm
  local form = { format = "table", fields = {}, separator = separator, columns = 0 }
  form.quote = csv.likely_quote(lines, separator)
  local rows = rows_of(lines, form --[[@as any]])
  local top, same = find_top(rows, names), 0
  if not rows[top] then return form, 0 end
  local first = rows[top]
  form.has_header = has_name(first, names)
  local heads = form.has_header or is_labels(first)
  form.spaced = form.quote and first.text:find(separator, 1, true) ~= nil
  for i = top, heads and top or #rows do
    form.spaced = form.spaced
      and select(2, rows[i].text:gsub(separator .. " ", "")) >= #rows[i].fields - 1
  end
  form.columns = math.max(csv.filled(first.fields), math.min(#first.fields, heads and 1 or 2))
  form.first_line, form.titles = first.line + (heads and 1 or 0), first.fields
  local skipped = top > 1 and rows[1] or heads and not form.has_header and first
  form.skipped = skipped and { line = skipped.line, text = skipped.text } or nil
  for column, name in ipairs(form.has_header and first.fields or {}) do
    form.fields[name:lower()] = form.fields[name:lower()] or name ~= "" and column or nil
  end
  for i = top, #rows do
    local fits = #rows[i].fields >= form.columns and csv.filled(rows[i].fields) <= form.columns
    same = same + (fits and 1 or 0)
  end
  return form, same / (#rows - top + 1)
end

---@param path string
---@param lines string[]
---@return luatrain.TableForm? form if most lines are JSON objects
local function as_json(path, lines)
  local form, objects, others = { format = "json", fields = {} }, 0, 0
  for _, line in ipairs(lines) do
    local ok, value = false, nil
    if line:find("^%s*{") then
      ok, value = pcall(json.decode, line)
    end
    for key in pairs(ok and not next(form.fields) and value or {}) do
      form.fields[key:lower()] = key
    end
    objects, others = objects + (ok and 1 or 0), others + (not ok and line:find("%S") and 1 or 0)
  end
  if objects > 0 and objects >= others then return form end
  local name = path:lower():gsub("%.gz$", "")
  if name:find("%.jsonl$") or name:find("%.ndjson$") then return form end
end

---@param path string
---@param lines string[]
---@return luatrain.TableForm? form if it is an array of objects
local function as_array(path, lines)
  if not table.concat(lines, "\n", 1, math.min(#lines, 4)):find("^%s*%[%s*{") then return nil end
  local ok, list = pcall(reader.json, path)
  if not ok then
    return path:lower():gsub("%.gz$", ""):find("%.jsonl?$") and error(list, 0) or nil
  end
  local form = { format = "json", fields = {}, array = true }
  for key in pairs(list[1]) do
    form.fields[key:lower()] = key
  end
  return form
end

---@param path string
---@param names table<string, true> in lower case: a first row with any of them is a header
---@param wants_table boolean whether two columns of CSV without a header count as one
---@return luatrain.TableForm
local function sniff(path, names, wants_table)
  local lines, filled, bytes = {}, 0, 0
  for line in reader.lines(path) do
    lines[#lines + 1], filled, bytes =
      line, filled + (line:find("%S") and 1 or 0), bytes + #line + 16
    if filled == SNIFFED_LINES or bytes > SNIFFED_BYTES and filled > 1 then break end
    if #lines > SNIFFED_BYTES then errors.user("%s starts with millions of blank lines", path) end
  end
  local best, most = as_array(path, lines) or as_json(path, lines), 0
  if best then return best end
  best = { format = "text", fields = {} }
  local named_so = path:lower():gsub("%.gz$", ""):find("%.[ct]sv$")
  for _, separator in ipairs({ "\t", ",", ";", "|" }) do
    local form, regularity = try_separator(lines, separator, names)
    local alone = form.columns == 1
      and separator == ","
      and (filled > 1 and named_so or wants_table)
    local headed = form.has_header and (form.columns > 1 and regularity > 0.5 or alone)
    local paired = form.columns == 2 and regularity >= (wants_table and 0 or 0.9)
    local score = headed and 4 + math.min(form.columns, 2) + regularity
      or paired and separator == "\t" and 1 + regularity
      or form.columns > 1 and wants_table and regularity * (paired and 1 or 0.5)
    if score and score > most then
      best, most = form, score
    end
  end
  return best
end

return sniff
