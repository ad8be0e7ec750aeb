/* A stand-in for the driver's loading of code. It checks that NVRTC wrote some, and runs the source
 * that lies beside it, which the C++ compiler builds for the CPU. */
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "kernels/fused.h"
#include "spec/cuda/emulator/internal.h"

namespace {

const char PREAMBLE[] = "#include <math.h>\n"
                        "#define __global__\n"
                        "#define __device__\n"
                        "struct Index { unsigned x, y, z; } *indices[4];\n"
                        "#define threadIdx (*indices[0])\n"
                        "#define blockIdx (*indices[1])\n"
                        "#define blockDim (*indices[2])\n"
                        "#define gridDim (*indices[3])\n";

bool build(const std::string &source, const std::string &library) {
    std::string whole = library + ".cpp";
    std::ofstream(whole) << PREAMBLE << std::ifstream(source).rdbuf();
    const char *words[] = {"c++",           "-shared",     "-fPIC", "-o",
                           library.c_str(), whole.c_str(), nullptr};
    pid_t child = 0;
    int status = 1;
    if (posix_spawnp(&child, words[0], nullptr, nullptr, (char **)words, environ) == 0)
        waitpid(child, &status, 0);
    return status == 0;
}

/* Machine code, or PTX for an architecture that is not later than the GPU's. */
CUresult check_code(const char *path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
    std::string code(std::istreambuf_iterator<char>(file), {}), target = "\n.target sm_";
    if (code.rfind("\177ELF", 0) == 0) return CUDA_SUCCESS;
    size_t at = code.find(target);
    if (at == std::string::npos) return CUDA_ERROR_INVALID_IMAGE;
    return std::stoi(code.substr(at + target.size())) > 10 * emulator::setting("EMULATOR_MAJOR", 9)
               ? CUDA_ERROR_INVALID_PTX
               : CUDA_SUCCESS;
}

CUresult describe(CUresult error, const char **reason) {
    *reason = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

CUresult load(CUmodule *module, const char *path) {
    if (CUresult refusal = check_code(path)) return refusal;
    std::string stem(path, strrchr(path, '.')), built = stem + std::to_string(getpid()) + ".so";
    void *handle = build(stem + ".cu", built) ? dlopen(built.c_str(), RTLD_NOW) : nullptr;
    if (!handle) return CUDA_ERROR_INVALID_SOURCE;
    uint3 *indices[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
    memcpy(dlsym(handle, "indices"), indices, sizeof indices);
    *module = (CUmodule)handle;
    return CUDA_SUCCESS;
}

CUresult get_function(CUfunction *kernel, CUmodule module, const char *name) {
    *kernel = (CUfunction)dlsym(module, name);
    return *kernel ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult launch(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                CUstream stream, void **arguments, void **extra) {
    if (!arguments || extra) return CUDA_ERROR_INVALID_VALUE;
    if (grid_y * grid_z * block_y * block_z != 1) emulator::fail("only x is emulated");
    FusedOperands operands = *(const FusedOperands *)arguments[0];
    emulator::launch(kernel, blocks, (int)threads, shared, stream,
                     [=] { ((void (*)(FusedOperands))(void *)kernel)(operands); });
    return (CUresult)cudaGetLastError();
}

} // namespace

/* As in the real one, an unknown name is a success with no function. */
cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *result) {
    static const std::map<std::string, void *> functions = {
        {"cuGetErrorString", (void *)PFN_cuGetErrorString_v6000{describe}},
        {"cuModuleLoad", (void *)PFN_cuModuleLoad_v2000{load}},
        {"cuModuleGetFunction", (void *)PFN_cuModuleGetFunction_v2000{get_function}},
        {"cuLaunchKernel", (void *)PFN_cuLaunchKernel_v4000{launch}}};
    if (flags > cudaEnablePerThreadDefaultStream) return cudaErrorInvalidValue;
    *function = functions.count(name) ? functions.at(name) : nullptr;
    *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

#if CUDART_VERSION >= 12050
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult *result) {
    if (version > CUDART_VERSION) return cudaErrorInvalidValue;
    return cudaGetDriverEntryPoint(name, function, flags, result);
}
#endif
