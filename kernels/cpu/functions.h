/* The elementary functions that only generic kernels need, on vectors. */
#ifndef LUATRAIN_KERNELS_CPU_FUNCTIONS_H
#define LUATRAIN_KERNELS_CPU_FUNCTIONS_H

#include <float.h>

#include "kernels/cpu/vecmath.h"

INLINE Vec vec_abs(Vec x) {
    return (Vec)((VecBits)x & 0x7fffffffU);
}

INLINE VecInt vec_is_nan(Vec x) {
    return (VecInt)vec_abs(x) > 0x7f800000;
}

/* vec_exp, but right up to the largest float, and infinite past it. */
INLINE Vec vec_exp_unbounded(Vec x) {
    VecInt large = x > 80.0F;
    Vec y = vec_exp(vec_select(large, x - 16.0F, x));
    return vec_select(large, y * 8886110.52F /* e^16 */, y);
}

/* For finite x of at least FLT_MIN. With x = 2^n m and m near 1, ln m = 2 atanh((m-1) / (m+1)). */
INLINE Vec vec_log_normal(Vec x) {
    const uint32_t root_half = 0x3f3504f3;
    VecInt n = (VecInt)((VecBits)x - root_half) >> 23;
    Vec m = (Vec)((VecBits)x - ((VecBits)n << 23));
    Vec s = (m - 1.0F) / (m + 1.0F), z = s * s;
    Vec p = (((z * (2.0F / 9) + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3) * z + 2.0F;
    return __builtin_convertvector(n, Vec) * 0.693147181F + s * p;
}

INLINE Vec vec_log(Vec x) {
    VecInt tiny = x < FLT_MIN;
    Vec y = vec_log_normal(vec_select(tiny, x * 8388608.0F, x));
    y = vec_select(tiny, y - 15.9423852F /* 23 ln 2 */, y);
    y = vec_select(x == 0.0F, vec_splat(-INFINITY), y);
    y = vec_select(x == INFINITY, x, y);
    return vec_select(x >= 0.0F, y, vec_splat(NAN));
}

/* Near 0 the closed form cancels, so the series takes over. */
INLINE Vec vec_tanh(Vec x) {
    Vec z = x * x;
    Vec p = (((z * (62.0F / 2835) - 17.0F / 315) * z + 2.0F / 15) * z - 1.0F / 3) * z + 1.0F;
    Vec far = 1.0F - 2.0F / (vec_exp(2.0F * vec_abs(x)) + 1.0F);
    return vec_select(z < 0.09F, x * p, vec_select(x < 0.0F, -far, far));
}

/* ln(1 + e^x) = max(x, 0) + ln(1 + e), where e = e^-|x| and ln(1 + e) = 2 atanh(e / (2 + e)). */
INLINE Vec vec_softplus(Vec x) {
    Vec e = vec_exp(-vec_abs(x)), s = e / (2.0F + e);
    Vec z = vec_select(s < 1e-9F, vec_splat(0), s); /* its square could be subnormal */
    z *= z;
    Vec p = ((z * (2.0F / 15) + 2.0F / 13) * z + 2.0F / 11) * z + 2.0F / 9;
    p = (((p * z + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3) * z + 2.0F;
    return vec_max(vec_splat(0), x) + s * p;
}

/* sin(2 pi t), for t from -1/4 to 1/4. */
INLINE Vec vec_sin_turns(Vec t) {
    Vec x = t * 6.28318531F, z = x * x;
    Vec p = (z * (-1.0F / 39916800.0F) + 1.0F / 362880) * z - 1.0F / 5040;
    return x * (((p * z + 1.0F / 120) * z - 1.0F / 6) * z + 1.0F);
}

#endif
