---Where recipes/generate.lua gets its prompts, and how it prints what comes of them.
local errors = require("luatrain.util.errors")
local host = require("luatrain.util.host")
local json = require("luatrain.io.json")
local native = require("luatrain._io")
local reader = require("luatrain.io.text")
local rows = require("luatrain.data.rows")
local sys = require("luatrain._sys")

local prompts = {}

---@return integer
function prompts.new_seed()
  return math.floor(sys.now() * 1e6 + sys.pid()) % 2 ^ 31
end

---@param text string? stop texts between bars, with \n, \t, \| and \\
---@return string[]
function prompts.stops(text)
  local stops = {}
  for stop in
    (text or ""):gsub("\\(.)", { n = "\n", t = "\t", ["|"] = "\0", ["\\"] = "\\" }):gmatch("[^|]+")
  do
    stops[#stops + 1] = stop:gsub("%z", "|")
  end
  return stops
end

---@return string?
local function ask()
  local line
  repeat
    line = native.read_line("prompt> ")
    if not line then io.write("\n") end
  until line ~= false
  if not line then return nil end
  line = line:gsub("\n$", "")
  native.remember_line(line)
  return line
end

---Lines are answered as they come, so this does not read ahead as a file's reader does.
---@return string?
local function from_standard_input()
  local line = io.read("*l")
  return line and (line:gsub("^\239\187\191", ""):gsub("\r$", ""))
end

---@param path string
---@param encoding string?
---@return fun(): string?
local function from_file(path, encoding)
  if reader.extension(path) ~= "jsonl" then return reader.lines(path, encoding) end
  local next_row = rows.read(path, { names = {}, encoding = encoding })
  return function()
    local row, line = next_row()
    return row
      and (
        json.as_text(rows.field(row, "prompt"))
        or errors.user("%s:%d: the field prompt is missing, or is not text", path, line)
      )
  end
end

---@param opt table
---@return fun(): string[]?
function prompts.batches(opt)
  if opt.prompt and opt.prompts then errors.user("give --prompt or --prompts, not both") end
  if opt.encoding and not opt.prompts then
    errors.user("--encoding is that of --prompts, so give a file")
  end
  local asks = not opt.prompt and not opt.prompts and sys.columns(0) and not host.launcher_rank
  local single = { opt.prompt }
  local next_prompt = opt.prompt and function()
    return table.remove(single)
  end or opt.prompts and from_file(opt.prompts, opt.encoding) or asks and ask or from_standard_input
  return function()
    local batch = {}
    while #batch < (asks and 1 or opt.batch_size) do
      local prompt = next_prompt()
      if not prompt then break end
      batch[#batch + 1] = prompt
    end
    return batch[1] and batch or nil
  end
end

---@param text string
local function write(text)
  if (host.launcher_rank or 0) > 0 then return end
  io.stdout:write(text)
  io.stdout:flush()
end

---@class luatrain.Output
---@field start fun(batch: string[]): function? gives what takes the text as it grows
---@field finish fun(batch: string[], outputs: string[])

---One output is printed as it grows. From a file or a pipe of prompts, each output takes one line,
---with its line breaks written as \n.
---@param opt table
---@param translates boolean
---@return luatrain.Output
function prompts.output(opt, translates)
  local streams = not opt.json and (opt.prompt or not opt.prompts and sys.columns(0))
  local echoes = sys.columns(1) and not translates and not opt.chat
  return {
    start = function(batch)
      if not streams then return nil end
      if echoes then write("\27[2m" .. batch[1] .. "\27[0m") end
      return function(_, text)
        write(text)
      end
    end,
    finish = function(batch, outputs)
      for i, text in ipairs(outputs) do
        local line = opt.json and json.encode({ prompt = batch[i], text = text })
          or text:gsub("[\n\r\\]", { ["\n"] = "\\n", ["\r"] = "\\r", ["\\"] = "\\\\" })
        write((streams and "" or line) .. "\n")
      end
    end,
  }
end

return prompts
