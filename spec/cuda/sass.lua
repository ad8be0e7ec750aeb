-- Reads `cuobjdump --dump-sass` from standard input. For each kernel that uses tensor cores, it
-- prints the instructions of the smallest loop that holds all their work, and of spills. It fails
-- if a kernel spills, or if a loop of plain attention with heads of 64 is past the limit.
local MOST_INSTRUCTIONS = 550
local VARIANTS = { ["0"] = "plain", ["1"] = "dropout", ["2"] = "general" }

local function measure(code)
  local first, last, loops, spills = nil, nil, {}, 0
  for address, instruction in code:gmatch("/%*(%x%x%x%x+)%*/%s+([^;\n]*);") do
    address = tonumber(address, 16)
    if instruction:find("HMMA") then
      first, last = first or address, address
    end
    if instruction:find("%f[%u]STL%f[%U]") or instruction:find("%f[%u]LDL%f[%U]") then
      spills = spills + 1
    end
    local target = tonumber(instruction:match("BRA.* (0x%x+)") or "")
    if target and target < address then loops[#loops + 1] = { target, address } end
  end
  local length = math.huge
  for _, loop in ipairs(first and loops or {}) do
    if loop[1] <= first and last <= loop[2] then
      length = math.min(length, (loop[2] - loop[1]) / 16 + 1)
    end
  end
  return first and length, spills
end

local lines, limited, failed = {}, 0, false
local sass = io.read("*a"):gsub("Function : ", "\0") .. "\0"
for symbol, code in sass:gmatch("%z(%S+)(%Z*)") do
  local length, spills = measure(code)
  local name, size, variant = symbol:match("%d([%l_]+)ILi(%d+)EL7Variant(%d)")
  local is_limited = size == "64" and variant == "0"
  limited = limited + (is_limited and 1 or 0)
  failed = failed or spills > 0 or (is_limited and length > MOST_INSTRUCTIONS)
  if length or spills > 0 then
    name = name and ("%s, heads of %3d, %s"):format(name, size, VARIANTS[variant]) or symbol
    lines[#lines + 1] = ("%-38s %5s instructions, %d spills"):format(name, length or "-", spills)
  end
end
table.sort(lines)
print(table.concat(lines, "\n"))
if limited ~= 3 then print("expected 3 plain kernels with heads of 64, and found " .. limited) end
os.exit((failed or limited ~= 3) and 1 or 0)
