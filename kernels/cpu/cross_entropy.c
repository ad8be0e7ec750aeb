/* The loss of rows of logits and, in their place, its gradient. Each logit costs one exp. */
#include <omp.h>

#include "kernels/cpu/functions.h"
#include "kernels/cpu/kernels.h"

/* Sums start again this often, so that a large vocabulary's small terms are not rounded away. */
enum { SUM_RUN = 64 * LANES };

INLINE float row_largest(const void *logits, DType dtype, int64_t cols) {
    Vec even = vec_splat(-INFINITY), odd = even;
    for (int64_t i = 0; i < cols; i += 2 * (int64_t)LANES) {
        even = vec_max(even, vec_read(logits, dtype, i, cols, -INFINITY));
        odd = vec_max(odd, vec_read(logits, dtype, i + LANES, cols, -INFINITY));
    }
    return vec_largest(vec_max(even, odd));
}

INLINE float row_mean(const void *logits, DType dtype, int64_t cols) {
    Vec sum = {0};
    for (int64_t i = 0; i < cols; i += LANES)
        sum += vec_read(logits, dtype, i, cols, 0);
    return vec_sum(sum) / (float)cols;
}

/* Returns the sum of exp(logit - largest), and stores its terms if `terms` is given. */
INLINE float sum_exp(const void *logits, DType dtype, int64_t cols, float largest, float *terms) {
    Vec total = {0};
    for (int64_t start = 0; start < cols; start += SUM_RUN) {
        Vec sum = {0};
        for (int64_t i = start; i < min64(start + SUM_RUN, cols); i += LANES) {
            Vec term = vec_exp(vec_read(logits, dtype, i, cols, -INFINITY) - largest);
            if (terms) vec_write(terms, DTYPE_F32, i, cols, term);
            sum += term;
        }
        total += sum;
    }
    return vec_sum(total);
}

/* `spare` holds a row of f32, for logits that cannot hold their own exponentials. `capped` holds
 * another, and is NULL unless there is a cap. */
INLINE float score_row(CrossEntropyArgs args, int64_t row, DType stored, float *spare,
                       float *capped) {
    void *given = matrix_row(&args.logits, row);
    int64_t cols = args.logits.cols, target = args.targets[row];
    if (target < 0) {
        if (args.grad_scale) memset(given, 0, cols * dtype_size(stored));
        return 0;
    }
    float inverse_cap = capped ? 1 / args.cap : 0;
    for (int64_t i = 0; capped && i < cols; i += LANES)
        vec_store(capped + i,
                  vec_tanh(vec_read(given, stored, i, cols, 0) * inverse_cap) * args.cap);
    const void *logits = capped ? capped : given;
    DType dtype = capped ? DTYPE_F32 : stored;
    float largest = row_largest(logits, dtype, cols), sure = 1 - args.smoothing;
    float expected = sure * (vec_read(logits, dtype, target, target + 1, 0)[0] - largest);
    if (args.smoothing > 0) expected += args.smoothing * (row_mean(logits, dtype, cols) - largest);
    if (!args.grad_scale) return logf(sum_exp(logits, dtype, cols, largest, NULL)) - expected;

    float *terms = stored == DTYPE_F32 ? given : spare;
    float sum = sum_exp(logits, dtype, cols, largest, terms);
    float scale = args.grad_scale[args.scale_per_row ? row : 0];
    float factor = scale / sum, spread = scale * args.smoothing / (float)cols;
    terms[target] -= sure * sum;
    for (int64_t i = 0; i < cols; i += LANES) {
        Vec gradient = vec_read(terms, DTYPE_F32, i, cols, 0) * factor - spread;
        if (capped) {
            Vec bounded = vec_load(capped + i) * inverse_cap;
            gradient *= 1.0F - bounded * bounded;
        }
        vec_write(given, stored, i, cols, gradient);
    }
    return logf(sum) - expected;
}

/* Each case is compiled apart. */
INLINE float score_any_row(CrossEntropyArgs args, int64_t row, float *spare, int64_t stride) {
    if (args.cap > 0) return score_row(args, row, args.logits.dtype, spare, spare + stride);
    return args.logits.dtype == DTYPE_F32 ? score_row(args, row, DTYPE_F32, NULL, NULL)
                                          : score_row(args, row, DTYPE_BF16, spare, NULL);
}

KernelError KERNEL(cross_entropy)(Stream stream, const CrossEntropyArgs *args) {
    (void)stream;
    int64_t rows = args->logits.rows, cols = args->logits.cols;
    for (int64_t row = 0; row < rows; row++)
        if (args->targets[row] >= cols)
            return cpu_error("the target %d is beyond the vocabulary of %lld", args->targets[row],
                             (long long)cols);
    int threads = cpu_threads_for(rows * cols);
    int64_t stride = round_up(cols, SUM_RUN);
    float *spare = cpu_scratch(2 * stride * threads * sizeof *spare);
    if (!spare) return "out of memory for the loss's working space";

#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++)
        args->losses[row] =
            score_any_row(*args, row, spare + 2 * stride * omp_get_thread_num(), stride);
    return NULL;
}
