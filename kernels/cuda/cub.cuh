/* All use of CUB. Its headers compile only with nvcc, so the emulator has its own form of each. */
#pragma once

#include "kernels/cuda/device.cuh"

enum { CUB_THREADS = 512, CUB_SHARED_BYTES = 16 << 10 };

/* Two arrays of one length, each with a spare. The sorted ones may end up in either. */
struct Pairs {
    uint32_t *keys, *values, *spare_keys, *spare_values;
    int64_t count;
    void *workspace;
    size_t workspace_bytes;
};

/* A stable sort by the keys' lowest `bits`. With no workspace, it only sets the bytes needed. */
bool cub_sort(Pairs &pairs, int bits);

#ifdef __CUDACC__

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

template <class Collective> DEVICE Collective in_shared_memory() {
    static_assert(sizeof(typename Collective::TempStorage) <= CUB_SHARED_BYTES);
    __syncthreads(); /* its last use is over */
    return Collective(*(typename Collective::TempStorage *)shared_memory());
}

/* The sum of the values of the block's threads before this one, and the sum of all. Unlike the
 * scan of a whole device, it adds in a fixed order. */
template <class T> DEVICE T block_sum_before(T value, T &total) {
    in_shared_memory<cub::BlockScan<T, CUB_THREADS>>().ExclusiveSum(value, value, total);
    return value;
}

/* Only the block's first thread gets the result. */
template <class T, class Combine> DEVICE T block_reduce(T value, Combine combine) {
    return in_shared_memory<cub::BlockReduce<T, CUB_THREADS>>().Reduce(value, combine);
}

#else
#include "spec/cuda/emulator/cub.h"
#endif
