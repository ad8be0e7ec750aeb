/* Working memory for a GPU's kernels, found as a tensor's is. */
#ifndef LUATRAIN_BIND_SCRATCH_H
#define LUATRAIN_BIND_SCRATCH_H

#include "bind/bind.h"
#include "core/device.h"

extern const GpuScratch gpu_scratch;

/* Says whose kernel runs next, so that its garbage can be collected to make room. */
void scratch_prepare(lua_State *L, Device *device);

#endif
