---TensorBoard's event files: records of protocol buffers, each with checksums.
local ffi = require("ffi")
local sorted_names = require("luatrain.util.sorted_names")

local tensorboard = {}

local CRC32C = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do
    crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) == 1 and 0x82f63b78 or 0)
  end
  CRC32C[byte] = crc
end

---@param c_type string
---@param value number
---@return string
local function bytes_of(c_type, value)
  local array = ffi.new(c_type .. "[1]", value)
  return ffi.string(array, ffi.sizeof(array))
end

---@param text string
---@return string with its masked checksum after it
local function checked(text)
  local crc = -1
  for i = 1, #text do
    crc = bit.bxor(bit.rshift(crc, 8), CRC32C[bit.band(bit.bxor(crc, text:byte(i)), 255)])
  end
  return text .. bytes_of("int32_t", bit.tobit(bit.ror(bit.bnot(crc), 15) + 0xa282ead8))
end

---@param number integer
---@return string
local function varint(number)
  if number < 128 then return string.char(number) end
  return string.char(128 + number % 128) .. varint(math.floor(number / 128))
end

---@param number integer
---@param text string
---@return string
local function field(number, text)
  return varint(number * 8 + 2) .. varint(#text) .. text
end

---@param step integer
---@param body string
---@return string record
local function event(step, body)
  local message = "\9" .. bytes_of("double", os.time()) .. "\16" .. varint(step) .. body
  return checked(bytes_of("uint64_t", #message)) .. checked(message)
end

---@param step integer the first that the file will hold: readers drop earlier files' from it on
---@return string
function tensorboard.start(step)
  return event(0, field(3, "brain.Event:2")) .. event(step, field(7, "\8\1"))
end

---@param metrics table<string, any> with `step`
---@return string
function tensorboard.scalars(metrics)
  local values = {}
  for _, name in ipairs(sorted_names(metrics)) do
    if name ~= "step" and type(metrics[name]) == "number" then
      values[#values + 1] = field(1, field(1, name) .. "\21" .. bytes_of("float", metrics[name]))
    end
  end
  return event(metrics.step, field(5, table.concat(values)))
end

return tensorboard
