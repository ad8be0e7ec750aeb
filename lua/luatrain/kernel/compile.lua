---Turns generated C into a program for a device, through a cache on the disk.
local cache = require("luatrain.io.cache")
local core = require("luatrain._core")
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local host = require("luatrain.util.host")
local shell = require("luatrain.util.shell")

local AVX512 = "-DLANES=16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma"
local ISA_FLAGS = {
  avx2 = "-DLANES=8 -mavx2 -mfma",
  avx512 = AVX512,
  avx512bf16 = AVX512 .. " -mavx512bf16",
}
local FLAGS = "-std=gnu11 -O2 -shared -fPIC -ffp-contract=fast -fno-math-errno -w"
local CPU_HEADERS =
  "fused.h view.h backend.h cpu/simd.h cpu/vecmath.h cpu/functions.h cpu/fused_words.h"
local LETTERS = { f32 = "f", bf16 = "b", number = "n" }

---@param names string
---@return string text of those files under kernels/
local function headers(names)
  return (
    names:gsub("%S+", function(name)
      return fs.read(fs.join(host.root, "kernels", name))
    end)
  )
end

---@param text string
---@param isa string
---@return string path
local function for_cpu(text, isa)
  local compiler, flags =
    cache.setting("CC") or "cc", FLAGS .. " " .. (ISA_FLAGS[isa] or "-DLANES=4")
  local key = { text, flags, jit.arch, headers(CPU_HEADERS) }
  local _, folder = cache.entry("kernels", key, function(folder)
    local source = fs.join(folder, "kernel.c")
    fs.write(source, '#include "kernels/cpu/fused_words.h"\n' .. text)
    local files = shell.line({ "-I", host.root, "-o", fs.join(folder, "kernel.so"), source })
    local ok, output = shell.run(("%s %s %s -lm"):format(compiler, flags, files))
    if not ok then errors.fatal("the C compiler failed (%s)", output:match("[^\n]*")) end
    return {}
  end)
  return fs.join(folder, "kernel.so")
end

---@param text string
---@param gpu string its name
---@return string path
local function for_gpu(text, gpu)
  text = headers("fused.h cuda/fused_words.cuh") .. text
  local _, folder = cache.entry("kernels", { text, gpu, core.gpu_libraries() }, function(folder)
    fs.write(fs.join(folder, "kernel.cu"), text)
    local ok, problem = core.gpu_compile(text, fs.join(folder, "kernel.cubin"))
    return ok and {} or errors.fatal("%s", problem)
  end)
  return fs.join(folder, "kernel.cubin")
end

---@param results luatrain.Node[]
---@param inputs string[] "f32", "bf16" or "number" for each
---@param outputs string[]
---@param device string
---@return userdata? program for core.fused
---@return string? reason
local function compile(results, inputs, outputs, device)
  local text = require("luatrain.kernel.source")(results, inputs, outputs)
  local _, variant = core.describe_device(device)
  local ok, path = pcall(device == "cpu" and for_cpu or for_gpu, text, variant)
  if not ok then return nil, errors.is_failure(path) and tostring(path) or error(path, 0) end
  local kinds = table.concat(inputs, " ") .. " " .. table.concat(outputs, " "):gsub("%w+", "%0!")
  kinds = kinds:gsub("(%w+)(!?) ?", function(kind, written)
    return written == "" and LETTERS[kind] or LETTERS[kind]:upper()
  end)
  return core.load_program(path, "fused", kinds, device)
end

return compile
