---Finds a file's form. The options decide first, then its extension, and then its first lines.
local errors = require("luatrain.util.errors")
local json = require("luatrain.io.json")
local log = require("luatrain.util.log")
local reader = require("luatrain.io.text")
local rows = require("luatrain.data.rows")

local SNIFFED_LINES, SNIFFED_BYTES, MOST_TITLES = 100, 2 ^ 22, 8
local JSON_LINES = { jsonl = true, ndjson = true }
local SEPARATORS = { csv = ",", tsv = "\t", tab = "\t", ["\\t"] = "\t" }

---What heads the columns of pairs. A language's code is often a word, so it needs "en" beside it.
local CODES = " ar cs de en es fr hi it ja ko nl pl pt ru tr zh "
local LABELS = " arabic chinese czech deutsch dutch english englisch french german hindi italian japanese "
  .. "korean polish portuguese russian spanish turkish deu eng fra spa original translation question "
  .. "answer sentence instruction response "

---@class luatrain.SniffedForm: luatrain.TableForm
---@field first table the first object, or the header, or else the first row of data
---@field rows table[] a table's first, each with its `line`, its `text`, and how many names are `known`

---@param lines string[]
---@param form luatrain.TableForm
---@param names table<string, true>? nil if there is no header
---@return table[] rows without the blank ones
local function rows_of(lines, form, names)
  local found, taken = {}, 0
  local function next_line()
    taken = taken + 1
    return lines[taken]
  end
  for text in next_line do
    local line, row, filled = taken, rows.split(text, form, next_line) ---@type integer, any, any
    if row and filled > 0 then
      row.line, row.text, row.filled, row.cells, row.known = line, text, filled, 0, 0
      for i, field in ipairs(row) do
        row[i] = field:match("^.*%S", field:find("%S") or #field + 1) or ""
        row.cells = row.cells + (row[i] ~= "" and 1 or 0)
        row.known = row.known + (names and names[row[i]:lower()] and 1 or 0)
      end
      local a, b = (" %s "):format(row[1]:lower()), (" %s "):format((row[2] or ""):lower())
      local list = (a == " en " or b == " en ") and CODES or LABELS
      local labels = filled == 2 and a ~= b and list:find(a, 1, true) and list:find(b, 1, true)
      row.heads = names and (row.known > 0 or labels)
      found[#found + 1] = row
    end
  end
  return found
end

---Titles are the rows above a header that is unlike them, or lone cells that are set apart.
---@param found table[]
---@return integer top the header's place among the rows, or else the first row of data's
local function find_top(found)
  local top, widest = 1, 0
  for i = 1, math.min(#found - 1, MOST_TITLES) do
    local row, below = found[i], found[i + 1]
    local comment = row.text:find("^#") or row.text:find("^sep=.$")
    local distinct = row.known > 1 and row[1]:lower() ~= row[2]:lower()
    local unlike = top == i or row.cells > widest or distinct
    if row.heads and unlike and not (comment and below.heads) then return i end
    local apart = comment and top == i or below.line > row.line + 1
    if apart and (row.cells == 1 and (comment or widest < 2) or below.known > 0) then
      top = i + 1
    end
    widest = math.max(widest, row.cells)
  end
  return top
end

---@param lines string[]
---@param form table with a separator and a quote; gets the rest of a SniffedForm
---@param names table<string, true>
---@param heads boolean? whether there is a header, if the user says
---@return number share of the rows that have the first one's columns
local function try(lines, form, names, heads)
  form.rows, form.columns = rows_of(lines, form, heads ~= false and names or nil), 0
  local top, same = find_top(form.rows), 0
  local first = form.rows[top]
  if not first then return 0 end
  heads = heads or first.heads
  form.first, form.names, form.spaced = first, heads and first or {}, form.quote and #first > 1
  form.first_line = first.line + (heads and 1 or 0)
  form.columns = math.max(first.filled, math.min(#first, heads and 1 or 2))
  for i = top, #form.rows do
    local row = form.rows[i]
    local spaces = select(2, row.text:gsub("%" .. form.separator .. " ", ""))
    form.spaced = form.spaced and (heads and i > top or spaces >= #row - 1)
    same = same + (#row >= form.columns and row.filled <= form.columns and 1 or 0)
  end
  return same / (#form.rows - top + 1)
end

---A header that names a field is the best sign of a table, then tabs, and then two columns.
---@param form luatrain.SniffedForm
---@param share number
---@param usual boolean whether its separator is the one to expect
---@param wanted boolean
---@return number merit 0 for no table
local function merit(form, share, usual, wanted)
  local columns, named = form.columns or 0, form.first and form.first.known > 0
  if named and (usual or columns > 1 and share > 0.5) then
    return 4 + math.min(columns, 2) + share
  end
  local tabs = form.separator == "\t"
  if columns < 2 or not (wanted or tabs and columns == 2 and share >= 0.9) then return 0 end
  return share * (tabs and 2 or columns == 2 and 1 or 0.5)
end

---@param path string
---@param lines string[]
---@param names table<string, true>
---@param opt table
---@param wanted boolean whether the options ask for a table
---@return luatrain.SniffedForm?
local function as_table(path, lines, names, opt, wanted)
  local text = table.concat(lines, "\n") .. "\n"
  local given = SEPARATORS[opt.data_separator] or opt.data_separator or text:match("^sep=(%p)\n")
  if given and not given:find("^[%p%s]$") then
    errors.user("--data_separator is %s, but must be one punctuation mark, or tab", given)
  end
  local singles = select(2, text:gsub("%f[^%z\n,;|] ?'[^\n]-'%f[\n,;|]", ""))
  local single = singles > (#lines > 20 and 1 or 0) and not text:find('%f[^%z\n,;|] ?"')
  local usual, best, most, rival = given or SEPARATORS[reader.extension(path)], nil, 0, nil
  for _, separator in ipairs(given and { given } or { "\t", ",", ";", "|" }) do
    local quoted = separator ~= "\t" or text:find('^"%a+"\t"%a+"[\t\n]')
    local form = { separator = separator, encoding = opt.encoding }
    form.quote = quoted and (single and separator ~= "\t" and "'" or '"') or nil
    local share = try(lines, form, names, opt.data_header)
    local score = merit(form, share, separator == (usual or wanted and ","), wanted)
    if score > most then
      best, most, rival = form, score, nil
    elseif best and score == most and best.separator ~= "\t" then
      rival = separator
    end
  end
  if best and rival then
    local say = best.separator == usual and log.once or errors.user
    say("%s splits at %s, but also at %s. --data_separator chooses.", path, best.separator, rival)
  end
  return best
end

---@param path string
---@param names table<string, true> in lower case: a first row with any of them is a header
---@param opt table
---@param wanted boolean whether the options ask for fields
---@return luatrain.SniffedForm? form nil for plain text
local function sniff(path, names, opt, wanted)
  local lines, filled, objects, bytes = {}, 0, 0, 0
  for line in reader.lines(path, opt.encoding) do
    lines[#lines + 1], filled, bytes =
      line, filled + (line:find("%S") and 1 or 0), bytes + #line + 16
    objects = objects + (line:find("^%s*{") and pcall(json.decode, line) and 1 or 0)
    if filled == SNIFFED_LINES or bytes > SNIFFED_BYTES and filled > 1 then break end
    if #lines > SNIFFED_BYTES then errors.user("%s starts with millions of blank lines", path) end
  end
  local extension = reader.extension(path) or ""
  local plain = not wanted and (opt.data_form == "text" or opt.data_form == "lines")
  local array = table.concat(lines, "\n", 1, math.min(#lines, 4)):find("^%s*%[%s*{") ~= nil
  if array or JSON_LINES[extension] or objects > 0 and objects >= filled / 2 then
    local form = { array = array, encoding = opt.encoding, names = {} }
    local ok, first = pcall(function()
      return (rows.read(path, form)())
    end)
    local may_be_text = array and not extension:find("json") or not array and plain
    if not (ok or may_be_text) then error(first, 0) end
    form.first, form.names = first, json.keys(first)
    return form.names and form
  end
  return (not plain or SEPARATORS[extension]) and as_table(path, lines, names, opt, wanted) or nil
end

return sniff
