/* A stand-in for loading machine code. It checks that NVRTC wrote some, and runs the source that
 * lies beside it, which the C++ compiler builds for the CPU. */
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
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

} // namespace

cudaError_t cudaLibraryLoadFromFile(cudaLibrary_t *library, const char *path, cudaJitOption *,
                                    void **, unsigned, cudaLibraryOption *, void **, unsigned) {
    char magic[5] = "";
    std::ifstream(path).read(magic, 4);
    if (strcmp(magic, "\177ELF") != 0) return cudaErrorInvalidKernelImage;
    std::string stem(path, strrchr(path, '.')), built = stem + std::to_string(getpid()) + ".so";
    void *handle = build(stem + ".cu", built) ? dlopen(built.c_str(), RTLD_NOW) : nullptr;
    if (!handle) return cudaErrorInvalidSource;
    uint3 *indices[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
    memcpy(dlsym(handle, "indices"), indices, sizeof indices);
    *library = (cudaLibrary_t)handle;
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
    *kernel = (cudaKernel_t)dlsym(library, name);
    return *kernel ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    FusedOperands operands = *(const FusedOperands *)arguments[0];
    emulator::launch(kernel, grid.x, (int)block.x, shared, stream,
                     [=] { ((void (*)(FusedOperands))kernel)(operands); });
    return cudaGetLastError();
}
