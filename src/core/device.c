#include "core/device.h"

#include "kernels/cpu/isa.h"

static Device cpu = {.name = "cpu"};

static void use_isa(const CpuIsa *isa) {
    cpu.variant = isa->name;
    cpu.backend = isa->backend;
    cpu.fast_bf16 = isa->fast_bf16;
}

Device *device_cpu(void) {
    if (!cpu.backend) use_isa(cpu_isas());
    return &cpu;
}

Device *device_open(const char *name, Error *error) {
    if (strcmp(name, "cpu") == 0) return device_cpu();
    if (strcmp(name, "cuda") == 0)
        error_set(error, "this build has no CUDA back end. Use the device cpu.");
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
