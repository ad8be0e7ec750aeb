/* The arithmetic of the map kernel, on runs of adjacent elements. map.c finds the runs. */
#ifndef LUATRAIN_KERNELS_CPU_MAP_H
#define LUATRAIN_KERNELS_CPU_MAP_H

#include "kernels/cpu/kernels.h"

/* All arrays are f32 or bf16. Only the inputs that the op has are read. */
void KERNEL(map_floats)(MapOp op, const Array in[3], Array out, int64_t count);

/* All arrays are i64. */
void KERNEL(map_integers)(MapOp op, const Array in[3], Array out, int64_t count);

#endif
