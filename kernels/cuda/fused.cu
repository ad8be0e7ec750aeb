/* Compiles, loads and launches the functions that lt.kernel generates. */
#include "kernels/cuda/runtime.cuh"

#include <cudaTypedefs.h>
#include <nvrtc.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

/* The runtime cannot load code before CUDA 12.8, so the driver does. Its functions are looked up,
 * not linked, so that the module loads on a machine with no driver. */
struct {
    PFN_cuGetErrorString_v6000 describe;
    PFN_cuModuleLoad_v2000 load;
    PFN_cuModuleGetFunction_v2000 get_function;
    PFN_cuLaunchKernel_v4000 run;
} driver;

template <class Function> bool look_up(const char *name, Function *function) {
    cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
#if CUDART_VERSION >= 12050
    cudaError_t status = cudaGetDriverEntryPointByVersion(name, (void **)function, 12000,
                                                          cudaEnableLegacyStream, &found);
#else
    cudaError_t status =
        cudaGetDriverEntryPoint(name, (void **)function, cudaEnableLegacyStream, &found);
#endif
    return cuda_note(status, name) &&
           (found == cudaDriverEntryPointSuccess || cuda_fail(name, "the driver lacks it"));
}

bool find_driver() {
    return driver.run || (look_up("cuGetErrorString", &driver.describe) &&
                          look_up("cuModuleLoad", &driver.load) &&
                          look_up("cuModuleGetFunction", &driver.get_function) &&
                          look_up("cuLaunchKernel", &driver.run));
}

bool note_driver(CUresult status, const char *call) {
    const char *reason = nullptr;
    if (status == CUDA_SUCCESS) return true;
    if (status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return cuda_note(cudaErrorUnsupportedPtxVersion, call);
    driver.describe(status, &reason);
    return cuda_fail(call, reason ? reason : "an unknown error");
}

/* The latest that NVRTC knows and the GPU can run. It lists them in rising order. */
int best_architecture() {
    int count = 0, best = 0;
    nvrtcGetNumSupportedArchs(&count);
    std::vector<int> known(count);
    nvrtcGetSupportedArchs(known.data());
    for (int architecture : known)
        if (architecture <= cuda_capability()) best = architecture;
    return best;
}

bool write_program(nvrtcProgram program, bool as_ptx, const char *path) {
    size_t bytes = 0;
    nvrtcResult status = (as_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &bytes);
    std::string code(bytes, '\0');
    if (status == NVRTC_SUCCESS)
        status = (as_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, code.data());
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
    int architecture = best_architecture();
    bool as_ptx = architecture != cuda_capability(); /* the GPU is newer than the toolkit */
    std::string target = (as_ptx ? "-arch=compute_" : "-arch=sm_") + std::to_string(architecture);
    const char *options[] = {target.c_str()};
    if (nvrtcCompileProgram(program, 1, options) == NVRTC_SUCCESS) {
        write_program(program, as_ptx, path);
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
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    if (find_driver() && note_driver(driver.load(&module, path), "cuModuleLoad"))
        note_driver(driver.get_function(&kernel, module, name), "cuModuleGetFunction");
    *function = kernel;
    return cuda_outcome();
}

KernelError cuda_fused(Stream, const FusedArgs *args) {
    FusedOperands operands = args->operands;
    void *arguments[] = {&operands};
    int64_t blocks =
        std::min<int64_t>(divide_up(operands.rows * operands.cols, BLOCK), MOST_BLOCKS);
    if (blocks > 0)
        note_driver(driver.run((CUfunction)args->function, (unsigned)blocks, 1, 1, BLOCK, 1, 1, 0,
                               cuda_stream(), arguments, nullptr),
                    "cuLaunchKernel");
    return cuda_outcome();
}
