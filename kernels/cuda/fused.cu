/* Compiles, loads and launches the functions that lt.kernel generates. */
#include "kernels/cuda/runtime.cuh"

#include <nvrtc.h>

#include <cstdio>
#include <string>

namespace {

bool write_program(nvrtcProgram program, const char *path) {
    size_t bytes = 0;
    nvrtcResult status = nvrtcGetCUBINSize(program, &bytes);
    std::string code(bytes, '\0');
    if (status == NVRTC_SUCCESS) status = nvrtcGetCUBIN(program, code.data());
    if (status != NVRTC_SUCCESS) return cuda_fail("NVRTC", nvrtcGetErrorString(status));
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(code.data(), 1, bytes, file) == bytes;
    return (file && fclose(file) == 0 && written) || cuda_fail("cannot write", path);
}

} // namespace

KernelError cuda_compile(const char *source, const char *path) {
    nvrtcProgram program = nullptr;
    nvrtcResult status = nvrtcCreateProgram(&program, source, "kernel.cu", 0, nullptr, nullptr);
    if (status != NVRTC_SUCCESS) return nvrtcGetErrorString(status);
    std::string target = "--gpu-architecture=sm_" + std::to_string(cuda_capability());
    const char *options[] = {target.c_str()};
    if (nvrtcCompileProgram(program, 1, options) == NVRTC_SUCCESS) {
        write_program(program, path);
    } else {
        size_t bytes = 1;
        nvrtcGetProgramLogSize(program, &bytes);
        std::string log(bytes, '\0');
        nvrtcGetProgramLog(program, log.data());
        cuda_fail("NVRTC", log.c_str());
    }
    nvrtcDestroyProgram(&program);
    return cuda_outcome();
}

KernelError cuda_load(const char *path, const char *name, const void **function) {
#if CUDART_VERSION >= 12080
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    if (CUDA(cudaLibraryLoadFromFile(&library, path, nullptr, nullptr, 0, nullptr, nullptr, 0)))
        CUDA(cudaLibraryGetKernel(&kernel, library, name));
    cudaGetLastError();
    *function = kernel;
    return cuda_outcome();
#else
    return "loading a new kernel needs a build with CUDA 12.8 or later";
#endif
}

KernelError cuda_fused(Stream, const FusedArgs *args) {
    FusedOperands operands = args->operands;
    void *arguments[] = {&operands};
    int64_t blocks =
        std::min<int64_t>(divide_up(operands.rows * operands.cols, BLOCK), MOST_BLOCKS);
    if (blocks > 0)
        CUDA(cudaLaunchKernel(args->function, dim3((unsigned)blocks), dim3(BLOCK), arguments, 0,
                              cuda_stream()));
    return cuda_outcome();
}
