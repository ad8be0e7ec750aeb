/* The builds of the CPU back end that this processor can run. */
#ifndef LUATRAIN_KERNELS_CPU_ISA_H
#define LUATRAIN_KERNELS_CPU_ISA_H

#include "kernels/backend.h"

typedef struct {
    const char *name;
    const Backend *backend;
    bool fast_bf16; /* whether bf16 matrix products beat f32 ones */
} CpuIsa;

/* Fastest first, and ended by an entry without a name. */
const CpuIsa *cpu_isas(void);

#endif
