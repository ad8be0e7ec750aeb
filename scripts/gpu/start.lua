-- Starts on the GPU as any job does, and prints what it found: the device, and NVIDIA's libraries.
local core = require("luatrain._core")
local lt = require("luatrain")

print(lt.machine.use({ device = "cuda", dtype = "bf16" }))
print(core.gpu_count() .. " GPUs")
local cudnn = assert(core.gpu_cudnn())
print("cuDNN: " .. (cudnn.problem and "NOT USED: " .. cudnn.problem or cudnn.version))
local seen = {}
for line in io.lines("/proc/self/maps") do
  local path = line:match("/.*/libcu[db][^/]*$")
  if path and not seen[path] then
    print(path)
    seen[path] = true
  end
end
