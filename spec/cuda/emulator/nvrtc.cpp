/* NVRTC needs no GPU, so the emulator calls the real one. It is loaded at its first use, so that
 * all else runs on a machine without the toolkit. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <string>

namespace {

std::string problem; /* why NVRTC did not load */

void *open_nvrtc() {
    std::string name = "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000);
    void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) problem = dlerror();
    return library;
}

void *find(const char *name) {
    static void *library = open_nvrtc();
    return library ? dlsym(library, name) : nullptr;
}

} // namespace

#define REAL(name) ((decltype(&name))find(#name))

/* The other calls are made only after this one has succeeded. */
nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int count, const char *const *headers, const char *const *names) {
    auto create = REAL(nvrtcCreateProgram);
    return create ? create(program, source, name, count, headers, names)
                  : NVRTC_ERROR_PROGRAM_CREATION_FAILURE;
}

const char *nvrtcGetErrorString(nvrtcResult status) {
    auto describe = REAL(nvrtcGetErrorString);
    return describe ? describe(status) : problem.c_str();
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    return REAL(nvrtcGetNumSupportedArchs)(count);
}

nvrtcResult nvrtcGetSupportedArchs(int *architectures) {
    return REAL(nvrtcGetSupportedArchs)(architectures);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    return REAL(nvrtcCompileProgram)(program, count, options);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    return REAL(nvrtcGetCUBINSize)(program, bytes);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *code) {
    return REAL(nvrtcGetCUBIN)(program, code);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *bytes) {
    return REAL(nvrtcGetPTXSize)(program, bytes);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *code) {
    return REAL(nvrtcGetPTX)(program, code);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) {
    return REAL(nvrtcGetProgramLogSize)(program, bytes);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    return REAL(nvrtcGetProgramLog)(program, log);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    return REAL(nvrtcDestroyProgram)(program);
}
