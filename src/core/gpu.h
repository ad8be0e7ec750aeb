/* Loads the GPU modules, which lie beside the program or in its library folder. */
#ifndef LUATRAIN_CORE_GPU_H
#define LUATRAIN_CORE_GPU_H

#include "core/error.h"
#include "kernels/gpu.h"

const CudaModule *gpu_cuda(Error *error);
const NcclModule *gpu_nccl(Error *error);

#endif
