-- Reads the emulator's counts, from inside the program that has loaded it.
local ffi = require("ffi")

local NAMES = "launches, waits, allocations, product_flops, unaligned_flops, attention_flops, "
  .. "product_bytes, attention_bytes, other_bytes, known_launches"
ffi.cdef("const struct { double " .. NAMES .. "; } *emulator_counts(void);")
ffi.cdef("int emulator_launches_of(const char *kernel);")

local counts = { library = ffi.load(os.getenv("LUATRAIN_GPU_MODULE")) }

function counts.launches_of(kernel)
  return counts.library.emulator_launches_of(kernel)
end

-- Returns a function that gives what has been counted since. It fails if a launch was not known.
function counts.start()
  local live, before = counts.library.emulator_counts(), {}
  for name in NAMES:gmatch("[%l_]+") do
    before[name] = live[name]
  end
  return function()
    local since = {}
    for name, value in pairs(before) do
      since[name] = live[name] - value
    end
    local unknown = since.launches - since.known_launches
    if unknown > 0 then error(("the trace does not know %d of the launches"):format(unknown), 0) end
    since.known_launches = nil
    return since
  end
end

return counts
