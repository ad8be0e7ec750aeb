/* What the CUDA kernels share on the host: launches, errors and working memory. */
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>

#include "kernels/gpu.h"

/* What a kernel can find wrong in tensor memory. The next wait for the device reports it. */
enum Fault { FAULT_NONE, FAULT_INDEX, FAULT_TARGET, FAULT_SPANS };

enum { WARP = 32, BLOCK = 256, MOST_BLOCKS = 1 << 20 };

#define KERNEL_PROTOTYPE(name, Args) KernelError cuda_##name(Stream stream, const Args *args);
KERNELS(KERNEL_PROTOTYPE)
#undef KERNEL_PROTOTYPE

cudaStream_t cuda_stream();
bool cuda_setting(GpuSetting setting);
int *cuda_fault(); /* on the device */

/* Keeps the first failure for cuda_outcome, and says whether all is well. */
bool cuda_note(cudaError_t status, const char *call);
bool cuda_fail(const char *call, const char *reason);
KernelError cuda_outcome();

#define CUDA(call) cuda_note(call, #call)

/* Working memory for the kernels that are launched until the next call; null if there is none. */
float *cuda_scratch(int64_t floats);

bool cuda_start_blas();
CudnnStatus cudnn_status();

int cuda_capability(); /* such as 90 */
KernelError cuda_compile(const char *source, const char *path);
KernelError cuda_load(const char *path, const char *name, const void **function);

/* c = alpha a b + beta c, for the views of MatmulArgs. */
void cuda_multiply(const View &a, const View &b, const View &c, float alpha, float beta);

SHARED_INLINE int64_t divide_up(int64_t n, int64_t unit) {
    return (n + unit - 1) / unit;
}

/* Kernels loop over their items, so a grid need not cover them. */
struct Shape {
    int64_t blocks;
    int threads;
    size_t shared;
};

inline Shape for_each(int64_t items) {
    return {divide_up(items, BLOCK), BLOCK, 0};
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Shape shape, Arguments... arguments) {
    if (shape.blocks == 0) return;
    if (shape.shared > 48 << 10)
        CUDA(cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  (int)shape.shared));
    unsigned blocks = (unsigned)std::min<int64_t>(shape.blocks, MOST_BLOCKS);
#ifdef __CUDACC__
    kernel<<<blocks, shape.threads, shape.shared, cuda_stream()>>>(arguments...);
#else
    if (!emulator::count_kernel<Parameters...>(shape.blocks, arguments...)) return;
    emulator::launch((const void *)kernel, blocks, shape.threads, shape.shared, cuda_stream(),
                     [=] { kernel(arguments...); });
#endif
    cuda_note(cudaGetLastError(), "a kernel's launch");
}

#ifndef __CUDACC__ /* the emulator's trace knows a kernel by its name */
#define launch(...) (emulator::name_kernel(#__VA_ARGS__), launch(__VA_ARGS__))
#endif
