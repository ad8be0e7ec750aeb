---The fields of CSV and TSV.
local csv = {}

local LONGEST_RECORD = 2 ^ 28

---@alias luatrain.Dialect { separator: string, quote: string?, spaced: boolean? }

---Splits one record. A quoted field may go on over more lines.
---@param line string
---@param dialect luatrain.Dialect|luatrain.TableForm
---@param next_line fun(): string?
---@return string[]? fields nil if a quotation never ends
function csv.split(line, dialect, next_line)
  local fields, at, quote, bytes = {}, 1, dialect.quote, 0
  repeat
    local parts = {}
    if dialect.spaced and at > 1 and line:byte(at) == 32 then at = at + 1 end
    local opens = quote and line:match("^ *" .. quote .. "()", at)
    at = opens or at
    while opens do
      local close = line:find(quote --[[@as string]], at, true)
      if close then
        opens = line:sub(close + 1, close + 1) == quote -- a doubled one is text
        parts[#parts + 1], at =
          line:sub(at, opens and close or close - 1), close + (opens and 2 or 1)
      else
        parts[#parts + 1], bytes = line:sub(at) .. "\n", bytes + #line + 16
        at, line = 1, next_line() --[[@as string]]
        if not line or bytes > LONGEST_RECORD then return nil end
      end
    end
    local stop = line:find(dialect.separator --[[@as string]], at, true)
    local tail = line:sub(at, (stop or 0) - 1)
    fields[#fields + 1] = parts[1] and table.concat(parts) .. tail:gsub("^ +$", "") or tail
    at = (stop or 0) + 1
  until not stop or #fields > csv.MOST_COLUMNS
  return fields
end

csv.MOST_COLUMNS = 100000

---@param lines string[]
---@param separator string
---@return string? quote the mark with which more fields both start and end; TSV has none
function csv.likely_quote(lines, separator)
  if separator == "\t" then return nil end
  local text = separator .. table.concat(lines, separator .. separator) .. separator
  local function score(mark)
    local starts, ends =
      select(2, text:gsub(separator .. " ?" .. mark, "")),
      select(2, text:gsub(mark .. separator, ""))
    return starts <= ends + 1 and starts or 0
  end
  return score("'") > math.max(score('"'), #lines > 20 and 1 or 0) and "'" or '"'
end

---@param fields string[]
---@return integer count up to the last that is not blank
function csv.filled(fields)
  local count = #fields
  while count > 0 and not fields[count]:find("%S") do
    count = count - 1
  end
  return count
end

return csv
