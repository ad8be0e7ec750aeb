/* Stand-ins for the block-wide functions of kernels/cuda/cub.cuh. */
#pragma once

namespace emulator {

template <class T> const T *share_with_block(T value) {
    static_assert(CUB_THREADS * sizeof(T) <= CUB_SHARED_BYTES);
    if (blockDim.x != CUB_THREADS) fail("a CUB collective was compiled for another size of block");
    check_shared(shared() + CUB_SHARED_BYTES - 16);
    barrier();
    ((T *)shared())[threadIdx.x] = value;
    barrier();
    return (const T *)shared();
}

} // namespace emulator

template <class T> T block_sum_before(T value, T &total) {
    const T *all = emulator::share_with_block(value);
    T before = 0;
    total = 0;
    for (unsigned i = 0; i < CUB_THREADS; total += all[i++])
        if (i == threadIdx.x) before = total;
    return before;
}

/* The other threads get garbage, as CUB leaves their results undefined. */
template <class T, class Combine> T block_reduce(T value, Combine combine) {
    const T *all = emulator::share_with_block(value);
    for (unsigned i = 1; threadIdx.x == 0 && i < CUB_THREADS; i++)
        value = combine(value, all[i]);
    if (threadIdx.x != 0) memset(&value, 0x7f, sizeof value);
    return value;
}
