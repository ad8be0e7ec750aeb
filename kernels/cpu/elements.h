/* Reading, writing and comparing single elements of any type. */
#ifndef LUATRAIN_KERNELS_CPU_ELEMENTS_H
#define LUATRAIN_KERNELS_CPU_ELEMENTS_H

#include "kernels/cpu/simd.h"

/* For the integer types only. */
INLINE int64_t read_integer(Array from, int64_t at) {
    switch (from.dtype) {
    case DTYPE_I64: return ((const int64_t *)from.data)[at];
    case DTYPE_I32: return ((const int32_t *)from.data)[at];
    default: return ((const uint8_t *)from.data)[at];
    }
}

INLINE float read_float(Array from, int64_t at) {
    switch (from.dtype) {
    case DTYPE_F32: return ((const float *)from.data)[at];
    case DTYPE_BF16: return bf16_to_f32(((const uint16_t *)from.data)[at]);
    default: return (float)read_integer(from, at);
    }
}

/* A value that the type cannot hold wraps around. */
INLINE void write_integer(Array to, int64_t at, int64_t value) {
    switch (to.dtype) {
    case DTYPE_F32: ((float *)to.data)[at] = (float)value; break;
    case DTYPE_BF16: ((uint16_t *)to.data)[at] = f32_to_bf16((float)value); break;
    case DTYPE_I64: ((int64_t *)to.data)[at] = value; break;
    case DTYPE_I32: ((int32_t *)to.data)[at] = (int32_t)value; break;
    default: ((uint8_t *)to.data)[at] = (uint8_t)value;
    }
}

INLINE int64_t saturate(float value, int64_t low, int64_t high) {
    if (isnan(value)) return 0;
    if (value <= (float)low) return low;
    return value >= (float)high ? high : (int64_t)value;
}

/* A value that an integer type cannot hold becomes the nearest that it can. */
INLINE void write_float(Array to, int64_t at, float value) {
    switch (to.dtype) {
    case DTYPE_F32: ((float *)to.data)[at] = value; break;
    case DTYPE_BF16: ((uint16_t *)to.data)[at] = f32_to_bf16(value); break;
    case DTYPE_I64: write_integer(to, at, saturate(value, INT64_MIN, INT64_MAX)); break;
    case DTYPE_I32: write_integer(to, at, saturate(value, INT32_MIN, INT32_MAX)); break;
    default: write_integer(to, at, saturate(value, 0, UINT8_MAX));
    }
}

INLINE Array array_from(Array array, int64_t at) {
    return (Array){element_at(array.data, array.dtype, at), array.dtype};
}

INLINE int64_t wrapping_add(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

/* Whether element i comes strictly before element j in falling order, or in rising order if
 * `least`. NaN comes first in both. */
INLINE bool element_beats(Array x, int64_t i, int64_t j, bool least) {
    if (!dtype_is_float(x.dtype)) {
        int64_t a = read_integer(x, i), b = read_integer(x, j);
        return least ? a < b : a > b;
    }
    float a = read_float(x, i), b = read_float(x, j);
    return !(least ? a >= b : a <= b) && !isnan(b);
}

#endif
