/* The words in which lt.kernel writes for the CPU. It is compiled when a kernel is first used. */
#ifndef LUATRAIN_KERNELS_CPU_FUSED_WORDS_H
#define LUATRAIN_KERNELS_CPU_FUSED_WORDS_H

#include "kernels/cpu/functions.h"
#include "kernels/fused.h"

typedef Vec Value;

/* Whole vectors go first, in a loop that has no test for the end. */
#define FUNCTION(name, body)                                                                       \
    void name(const FusedOperands *given, int64_t row, int64_t at, int64_t stop) {                 \
        const FusedOperands o = *given;                                                            \
        _Pragma("GCC unroll 2") for (; at + LANES <= stop; at += LANES) {                          \
            const int64_t end = at + LANES;                                                        \
            body                                                                                   \
        }                                                                                          \
        if (at < stop) {                                                                           \
            const int64_t end = stop;                                                              \
            body                                                                                   \
        }                                                                                          \
    }

#define ROW(i, dtype) element_at(o.data[i], dtype, row *o.stride[i])
#define READ_f32(i) vec_read(ROW(i, DTYPE_F32), DTYPE_F32, at, end, 1)
#define READ_bf16(i) vec_read(ROW(i, DTYPE_BF16), DTYPE_BF16, at, end, 1)
#define READ_number(i) vec_splat(o.number[i])
#define WRITE_f32(i, x) vec_write(ROW(i, DTYPE_F32), DTYPE_F32, at, end, x)
#define WRITE_bf16(i, x) vec_write(ROW(i, DTYPE_BF16), DTYPE_BF16, at, end, x)

#define EACH_LANE(x, value)                                                                        \
    __extension__({                                                                                \
        Vec lanes = x;                                                                             \
        for (int i = 0; i < LANES; i++)                                                            \
            lanes[i] = value;                                                                      \
        lanes;                                                                                     \
    })

#define k_constant vec_splat
#define k_truth(test) ((Vec)((test) & (VecInt)vec_splat(1)))
#define k_where(test, yes, no) vec_select((test) != 0.0F, yes, no)
#define k_abs vec_abs
#define k_exp vec_exp_unbounded
#define k_log vec_log
#define k_sqrt vec_sqrt
#define k_tanh vec_tanh
#define k_sigmoid vec_sigmoid
#define k_softplus vec_softplus
#define k_floor(x) EACH_LANE(x, floorf(lanes[i]))
#define k_sin(x) EACH_LANE(x, sinf(lanes[i]))
#define k_cos(x) EACH_LANE(x, cosf(lanes[i]))
#define k_erf(x) EACH_LANE(x, erff(lanes[i]))
#define k_pow(x, y) EACH_LANE(x, powf(lanes[i], (y)[i]))
#define k_cdf vec_normal_cdf

/* sigmoid(x) sigmoid(-x), without the cancellation of 1 - sigmoid(x). */
INLINE Vec k_bell(Vec x) {
    Vec e = vec_exp(-x), s = 1.0F / (1.0F + e);
    return (Vec)((VecInt)(e * s * s) & ~(x < -80.0F));
}

#endif
