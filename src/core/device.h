/* A place where tensors live: a back end, its stream and its memory. */
#ifndef LUATRAIN_CORE_DEVICE_H
#define LUATRAIN_CORE_DEVICE_H

#include "core/allocator.h"
#include "core/error.h"
#include "kernels/gpu.h"

typedef struct {
    const char *name;
    const char *variant; /* on the CPU, the instruction set; on a GPU, its name */
    bool fast_bf16;
    size_t free_bytes; /* on a GPU, when it was opened */
    const Backend *backend;
    Stream stream;
    Allocator allocator;
    size_t used_after_collection; /* bytes that survived Lua's last forced collection */
} Device;

Device *device_cpu(void);

/* Makes this GPU the device "cuda". */
bool device_open_gpu(int index, GpuScratch scratch, Error *error);

Device *device_open(const char *name, Error *error);

/* Switches the CPU to one of cpu_isas(). */
bool device_use_isa(const char *name, Error *error);

#endif
