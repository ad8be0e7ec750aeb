/* The loss of rows of logits and, in their place, its gradient. Each logit costs one exp. */
#include <omp.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vecmath.h"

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

/* `spare` holds a row of f32, for logits that are too narrow to hold their own exponentials. */
INLINE float score_row(CrossEntropyArgs args, int64_t row, DType dtype, float *spare) {
    void *logits = matrix_row(&args.logits, row);
    int64_t cols = args.logits.cols, target = args.targets[row];
    if (target < 0) {
        if (args.grad_scale) memset(logits, 0, cols * dtype_size(dtype));
        return 0;
    }
    float largest = row_largest(logits, dtype, cols), sure = 1 - args.smoothing;
    float expected = sure * (vec_read(logits, dtype, target, target + 1, 0)[0] - largest);
    if (args.smoothing > 0) expected += args.smoothing * (row_mean(logits, dtype, cols) - largest);
    if (!args.grad_scale) return logf(sum_exp(logits, dtype, cols, largest, NULL)) - expected;

    float *terms = dtype == DTYPE_F32 ? logits : spare;
    float sum = sum_exp(logits, dtype, cols, largest, terms);
    float factor = *args.grad_scale / sum, spread = *args.grad_scale * args.smoothing / (float)cols;
    terms[target] -= sure * sum;
    for (int64_t i = 0; i < cols; i += LANES)
        vec_write(logits, dtype, i, cols, vec_read(terms, DTYPE_F32, i, cols, 0) * factor - spread);
    return logf(sum) - expected;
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
    float *spare = cpu_scratch(threads * stride * sizeof *spare);
    if (!spare) return "out of memory for the loss's working space";

#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++)
        args->losses[row] =
            args->logits.dtype == DTYPE_F32
                ? score_row(*args, row, DTYPE_F32, NULL)
                : score_row(*args, row, DTYPE_BF16, spare + omp_get_thread_num() * stride);
    return NULL;
}
