/* Working memory for a sort, and the order of elements. */
#pragma once

#include "kernels/cuda/cub.cuh"

inline bool can_sort(int64_t count) {
    return cuda_setting(GPU_CUB) && count > 0 && count < INT32_MAX;
}

/* The bits that hold every number up to `largest`. */
inline int bits_for(int64_t largest) {
    return 64 - __builtin_clzll(largest | 1);
}

/* Lays `count` pairs out in scratch memory, for sorts by up to `bits`. It returns room for
 * `extra_floats` more, or null if there is no memory. */
inline float *scratch_for_pairs(int64_t count, int bits, int64_t extra_floats, Pairs *pairs) {
    constexpr int64_t UNIT = 256 / sizeof(float);
    *pairs = {};
    pairs->count = count;
    if (!cub_sort(*pairs, bits)) return nullptr;
    int64_t each = divide_up(count, UNIT) * UNIT,
            workspace = divide_up(pairs->workspace_bytes, UNIT * sizeof(float)) * UNIT;
    uint32_t *words = (uint32_t *)cuda_scratch(4 * each + workspace + extra_floats);
    if (!words) return nullptr;
    *pairs = {words, words + each,     words + 2 * each,      words + 3 * each,
              count, words + 4 * each, pairs->workspace_bytes};
    return (float *)(words + 4 * each + workspace);
}

/* A number that is smaller for an element that comes earlier: NaN first, and then by value. */
DEVICE uint64_t order_key(Array x, int64_t at, bool rising) {
    if (!dtype_is_float(x.dtype)) {
        uint64_t key = (uint64_t)read_integer(x.data, x.dtype, at) ^ 1ULL << 63;
        return rising ? key : ~key;
    }
    float value = read_real(x.data, x.dtype, at);
    uint32_t bits = 0;
    if (value != 0) memcpy(&bits, &value, sizeof bits); /* so that -0 equals 0 */
    bits = bits >> 31 ? ~bits : bits | 1U << 31;
    return value != value ? 0 : rising ? bits : ~bits;
}
