#include "core/device.h"

#include <stdlib.h>

#include "core/gpu.h"
#include "kernels/cpu/isa.h"

static Device cpu = {.name = "cpu"}, gpu = {.name = "cuda", .fast_bf16 = true};

static void use_isa(const CpuIsa *isa) {
    cpu.variant = isa->name;
    cpu.backend = isa->backend;
    cpu.fast_bf16 = isa->fast_bf16;
}

Device *device_cpu(void) {
    if (!cpu.backend) use_isa(cpu_isas());
    return &cpu;
}

bool device_open_gpu(int index, GpuScratch scratch, Error *error) {
    const CudaModule *cuda = gpu_cuda(error);
    if (!cuda || gpu.backend) return cuda != NULL;
    KernelError failure = cuda->open(index, scratch, &gpu.stream, &gpu.variant, &gpu.free_bytes);
    if (failure) return error_set(error, "%s", failure);
    gpu.backend = cuda->backend;
    gpu.allocator.unpooled = getenv("LUATRAIN_NO_POOL") != NULL;
    return true;
}

Device *device_open(const char *name, Error *error) {
    if (strcmp(name, "cpu") == 0) return device_cpu();
    if (strcmp(name, "cuda") == 0 && gpu.backend) return &gpu;
    if (strcmp(name, "cuda") == 0)
        error_set(error, "no GPU is in use. Call lt.machine.use({ device = \"cuda\" }) first.");
    else
        error_set(error, "there is no device \"%s\". Use cpu or cuda.", name);
    return NULL;
}

bool device_use_isa(const char *name, Error *error) {
    for (const CpuIsa *isa = cpu_isas(); isa->name; isa++) {
        if (strcmp(isa->name, name) != 0) continue;
        use_isa(isa);
        return true;
    }
    return error_set(error, "this processor has no instruction set \"%s\". Its best is %s.", name,
                     cpu_isas()->name);
}
