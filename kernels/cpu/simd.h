/* Vectors of LANES floats, in the compiler's own vector types.
 *
 * meson.build compiles each kernel once for each instruction set, and defines ISA (its name) and
 * LANES. Intrinsics stay in this file, each beside a plain form, so that any width can be tested
 * on any processor. */
#ifndef LUATRAIN_KERNELS_CPU_SIMD_H
#define LUATRAIN_KERNELS_CPU_SIMD_H

#include <math.h>

#include "kernels/view.h"

#if LANES == 16 && defined(__AVX512F__)
#include <immintrin.h>
#define INTRINSIC(name) _mm512_##name
#elif LANES == 8 && defined(__AVX2__)
#include <immintrin.h>
#define INTRINSIC(name) _mm256_##name
#endif

/* For small functions, and for templates whose arguments are constants at each call. */
#define INLINE static inline __attribute__((always_inline))

typedef float Vec __attribute__((vector_size(LANES * 4)));
typedef int32_t VecInt __attribute__((vector_size(LANES * 4))); /* also a comparison's mask */
typedef uint32_t VecBits __attribute__((vector_size(LANES * 4)));
typedef uint16_t VecHalf __attribute__((vector_size(LANES * 2)));

INLINE int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}
INLINE int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}
INLINE int64_t divide_up(int64_t n, int64_t unit) {
    return (n + unit - 1) / unit;
}
INLINE int64_t round_up(int64_t n, int64_t unit) {
    return divide_up(n, unit) * unit;
}

INLINE Vec vec_splat(float value) {
    return value - (Vec){0};
}

/* 0, 1, 2... */
INLINE VecInt vec_lanes(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    VecInt lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE Vec vec_select(VecInt mask, Vec yes, Vec no) {
    return (Vec)((mask & (VecInt)yes) | (~mask & (VecInt)no));
}

/* These two give b where either is NaN. */
INLINE Vec vec_max(Vec a, Vec b) {
#ifdef INTRINSIC
    return INTRINSIC(max_ps)(a, b);
#else
    return vec_select(a > b, a, b);
#endif
}

INLINE Vec vec_min(Vec a, Vec b) {
#ifdef INTRINSIC
    return INTRINSIC(min_ps)(a, b);
#else
    return vec_select(a < b, a, b);
#endif
}

INLINE Vec vec_sqrt(Vec x) {
#ifdef INTRINSIC
    return INTRINSIC(sqrt_ps)(x);
#else
    for (int i = 0; i < LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
#endif
}

INLINE float vec_sum(Vec x) {
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < half; i++)
            x[i] += x[i + half];
    return x[0];
}

INLINE float vec_largest(Vec x) {
    float largest = x[0];
    for (int i = 1; i < LANES; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

INLINE Vec vec_load(const float *from) {
    Vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void vec_store(float *to, Vec x) {
    memcpy(to, &x, sizeof x);
}

INLINE VecHalf vec_load_halves(const uint16_t *from) {
    VecHalf halves;
    memcpy(&halves, from, sizeof halves);
    return halves;
}

INLINE VecBits vec_extend(VecHalf halves) {
#if defined(INTRINSIC) && LANES == 8 /* gcc splits the plain form in two */
    return (VecBits)_mm256_cvtepu16_epi32((__m128i)halves);
#elif defined(INTRINSIC)
    return (VecBits)_mm512_cvtepu16_epi32((__m256i)halves);
#else
    return __builtin_convertvector(halves, VecBits);
#endif
}

INLINE Vec vec_load_bf16(const uint16_t *from) {
    return (Vec)(vec_extend(vec_load_halves(from)) << 16);
}

/* Rounds as f32_to_bf16 does, though the instruction for it takes a subnormal as 0. */
INLINE VecHalf vec_narrow(Vec x) {
#ifdef __AVX512BF16__
    return (VecHalf)_mm512_cvtneps_pbh(x);
#else
    VecBits bits = (VecBits)x;
    VecBits nan = (VecBits)((VecInt)(bits & 0x7fffffffU) > 0x7f800000);
    bits = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    return __builtin_convertvector((bits & ~nan) | (nan & 0x7fc0U), VecHalf);
#endif
}

INLINE void vec_store_bf16(uint16_t *to, Vec x) {
    VecHalf halves = vec_narrow(x);
    memcpy(to, &halves, sizeof halves);
}

/* Whether bf16 is multiplied in pairs: two neighbours in depth, which move as one float. */
#if defined(__AVX512BF16__) || defined(PLAIN_PAIRS)
#define HAS_PAIRS 1
#else
#define HAS_PAIRS 0
#endif

INLINE Vec vec_pair(VecHalf even, VecHalf odd) {
    return (Vec)(vec_extend(even) | vec_extend(odd) << 16);
}

/* sum + *a * b. With `paired`, each float holds two bf16, and both products are added. */
INLINE Vec add_product(Vec sum, const float *a, Vec b, bool paired) {
    float word = 0;
    memcpy(&word, a, sizeof word);
#ifdef __AVX512BF16__
    if (paired) return _mm512_dpbf16_ps(sum, (__m512bh)vec_splat(word), (__m512bh)b);
#elif HAS_PAIRS
    VecBits x = (VecBits)vec_splat(word), y = (VecBits)b;
    if (paired)
        return sum + (Vec)(x >> 16 << 16) * (Vec)(y >> 16 << 16) + (Vec)(x << 16) * (Vec)(y << 16);
#endif
    (void)paired;
    return sum + word * b;
}

/* Reads elements of a float array from `at` on. Lanes at or past `end` are `pad`. */
INLINE Vec vec_read(const void *data, DType dtype, int64_t at, int64_t end, float pad) {
    const float *wide = data;
    const uint16_t *narrow = data;
    if (__builtin_expect(at + LANES <= end, 1))
        return dtype == DTYPE_F32 ? vec_load(wide + at) : vec_load_bf16(narrow + at);
    float lanes[LANES];
    vec_store(lanes, vec_splat(pad));
    for (int64_t i = at; i < end; i++)
        lanes[i - at] = dtype == DTYPE_F32 ? wide[i] : bf16_to_f32(narrow[i]);
    return vec_load(lanes);
}

/* Writes elements of a float array from `at` on, and none at or past `end`. */
INLINE void vec_write(void *data, DType dtype, int64_t at, int64_t end, Vec x) {
    float *wide = data;
    uint16_t *narrow = data;
    if (__builtin_expect(at + LANES <= end, 1)) {
        dtype == DTYPE_F32 ? vec_store(wide + at, x) : vec_store_bf16(narrow + at, x);
        return;
    }
    float lanes[LANES];
    vec_store(lanes, x);
    for (int64_t i = at; i < end; i++) {
        if (dtype == DTYPE_F32)
            wide[i] = lanes[i - at];
        else
            narrow[i] = f32_to_bf16(lanes[i - at]);
    }
}

#endif
