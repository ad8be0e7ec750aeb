/* Gathers one instruction set's kernels into a Backend. */
#include "kernels/cpu/kernels.h"

#define KERNEL_ENTRY(name, Args) .name = KERNEL(name),

const Backend KERNEL(backend) = {.reserve = cpu_reserve,
                                 .unreserve = cpu_unreserve,
                                 .upload = cpu_copy,
                                 .download = cpu_copy,
                                 .synchronize = cpu_synchronize,
                                 .load = cpu_load,
                                 KERNELS(KERNEL_ENTRY)};
