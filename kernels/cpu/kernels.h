/* Declares the kernels of one instruction set. KERNEL(map) is cpu_map_avx2, and so on. */
#ifndef LUATRAIN_KERNELS_CPU_KERNELS_H
#define LUATRAIN_KERNELS_CPU_KERNELS_H

#include "kernels/backend.h"
#include "kernels/cpu/runtime.h"

#define KERNEL_PASTE(name, isa) cpu_##name##_##isa
#define KERNEL_EXPAND(name, isa) KERNEL_PASTE(name, isa)
#define KERNEL(name) KERNEL_EXPAND(name, ISA)

#define KERNEL_PROTOTYPE(name, Args) KernelError KERNEL(name)(Stream stream, const Args *args);
KERNELS(KERNEL_PROTOTYPE)
#undef KERNEL_PROTOTYPE

#endif
