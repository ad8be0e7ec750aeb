#include "core/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool find_module(const char *name, char *path, size_t size) {
    static const char *const folders[] = {".", LUATRAIN_MODULES_FROM_BIN};
    char program[PATH_MAX];
    const char *chosen = getenv("LUATRAIN_GPU_MODULE"); /* one file with both, as in the specs */
    if (chosen) return snprintf(path, size, "%s", chosen) > 0 && access(path, F_OK) == 0;
    if (!realpath("/proc/self/exe", program)) return false;
    *strrchr(program, '/') = '\0';
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        if (snprintf(path, size, "%s/%s/luatrain-%s.so", program, folders[i], name) > 0 &&
            access(path, F_OK) == 0)
            return true;
    return false;
}

static const void *load(const char *name, const char *symbol, const char *needs, Error *error) {
    char path[2 * PATH_MAX];
    if (!find_module(name, path, sizeof path)) {
        error_set(error, "this build has no %s module. Install %s, and build again", name, needs);
        return NULL;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL),
         *found = library ? dlsym(library, symbol) : NULL;
    const void *(*describe)(void) = NULL;
    if (!found) {
        error_set(error, "the %s module did not load: %s", name, dlerror());
        return NULL;
    }
    memcpy((void *)&describe, (const void *)&found, sizeof found);
    return describe();
}

const CudaModule *gpu_cuda(Error *error) {
    static const CudaModule *module;
    if (!module) module = load("cuda", "luatrain_cuda", "the CUDA toolkit", error);
    return module;
}

const NcclModule *gpu_nccl(Error *error) {
    static const NcclModule *module;
    if (!module) module = load("nccl", "luatrain_nccl", "NCCL", error);
    return module;
}
