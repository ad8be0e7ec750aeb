---The safetensors format: a length, a JSON header, then the tensors' bytes.
local File = require("luatrain.io.file")
local errors = require("luatrain.util.errors")
local ffi = require("ffi")
local json = require("luatrain.io.json")

local safetensors = {}

---@class luatrain.StoredTensor
---@field dtype string as the file names it, such as F32
---@field shape integer[]
---@field count integer elements
---@field offset integer of its bytes in the file

local LONGEST_HEADER = 100e6
local WIDTHS =
  { F64 = 8, I64 = 8, U64 = 8, F32 = 4, I32 = 4, U32 = 4, F16 = 2, BF16 = 2, I16 = 2, U16 = 2 }
for _, name in ipairs({ "I8", "U8", "BOOL", "F8_E4M3", "F8_E5M2" }) do
  WIDTHS[name] = 1
end

---@param value any
---@return boolean
local function is_size(value)
  return type(value) == "number" and value >= 0 and value % 1 == 0 and value <= 2 ^ 48
end

---@param shape any
---@return integer? count nil if it is no shape
function safetensors.count(shape)
  if type(shape) ~= "table" or #shape > 8 or (not shape[1] and next(shape)) then return nil end
  local count = 1
  for _, size in ipairs(shape) do
    if not is_size(size) then return nil end
    count = count * size
  end
  return is_size(count) and count or nil
end

---@param path string
---@param format string
local function refuse(path, format, ...)
  errors.user("%s is damaged: " .. format .. ". Fetch or save it again.", path, ...)
end

---@param file luatrain.File
---@return table header
---@return integer start where the tensors' bytes do
local function read_header(file)
  local path, start = file.path, file:read(0, 32)
  if start:find("^PK\3\4") or (start:find("^\128[\2-\5]") and not start:find("^........{")) then
    safetensors.refuse_pickle(path)
  elseif start:find("^version https://git%-lfs") then
    errors.user("%s is only a Git LFS pointer. Run `git lfs pull` in its folder.", path)
  end
  if file.size < 8 then refuse(path, "it has only %d bytes", file.size) end
  local length = file:integers(0, "i64", 1)[1]
  if length < 2 or length > math.min(file.size - 8, LONGEST_HEADER) then
    refuse(path, "its header claims %.0f bytes, in a file of %.0f", length, file.size)
  end
  local ok, header = pcall(json.decode, file:read(8, length))
  if not ok or type(header) ~= "table" or header[1] ~= nil then
    refuse(path, "its header is not a JSON object")
  end
  return header, 8 + length
end

---@param path string
function safetensors.refuse_pickle(path)
  errors.user(
    "%s is a pickle file, which can run code when it is read. Convert it in Python with "
      .. "AutoModel.from_pretrained(FOLDER).save_pretrained(NEW_FOLDER), and use the new folder.",
    path
  )
end

---Reads and checks a file's header.
---@param path string
---@return table<string, luatrain.StoredTensor> tensors
---@return table<string, any> metadata
function safetensors.read(path)
  local file = File.open(path)
  local header, start = read_header(file)
  local metadata, tensors, order = header.__metadata__, {}, {}
  header.__metadata__ = nil
  file:close()
  for name, entry in pairs(header) do
    entry = type(entry) == "table" and entry or {}
    local span = type(entry.data_offsets) == "table" and entry.data_offsets or {}
    local count = safetensors.count(entry.shape) or -1
    if not (count >= 0 and WIDTHS[entry.dtype] and is_size(span[1]) and is_size(span[2])) then
      refuse(path, "%s lacks a valid type, shape or place", name)
    elseif span[2] - span[1] ~= count * WIDTHS[entry.dtype] then
      refuse(
        path,
        "%s has %.0f bytes, but its shape needs %.0f",
        name,
        span[2] - span[1],
        count * WIDTHS[entry.dtype]
      )
    elseif start + span[2] > file.size then
      refuse(
        path,
        "it is cut off at byte %.0f, but %s runs to %.0f",
        file.size,
        name,
        start + span[2]
      )
    end
    tensors[name] =
      { dtype = entry.dtype, shape = entry.shape, count = count, offset = start + span[1] }
    if count > 0 then order[#order + 1] = { name = name, first = span[1], stop = span[2] } end
  end
  table.sort(order, function(a, b)
    return a.first < b.first
  end)
  for i = 2, #order do
    if order[i].first < order[i - 1].stop then
      refuse(path, "%s and %s overlap", order[i - 1].name, order[i].name)
    end
  end
  return tensors, type(metadata) == "table" and metadata or {}
end

---Starts a file. The caller then writes the tensors, in the order given.
---@param path string
---@param entries { name: string, shape: integer[], dtype: "F32"|"BF16" }[]
---@param metadata? table<string, string>
---@return luatrain.File
function safetensors.create(path, entries, metadata)
  local header, offset = {}, 0 ---@type table<string, any>, integer
  header.__metadata__ = metadata or { format = "pt" }
  for _, entry in ipairs(entries) do
    if header[entry.name] then error("two tensors to be saved are named " .. entry.name, 0) end
    local stop = offset + assert(safetensors.count(entry.shape)) * WIDTHS[entry.dtype]
    header[entry.name] =
      { dtype = entry.dtype, shape = entry.shape, data_offsets = { offset, stop } }
    offset = stop
  end
  local text = json.encode(header)
  text = text .. (" "):rep(-#text % 8)
  local file = File.create(path)
  file:write(ffi.string(ffi.new("int64_t[1]", #text), 8) .. text)
  return file
end

return safetensors
