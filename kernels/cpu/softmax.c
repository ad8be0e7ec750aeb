#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vecmath.h"

INLINE Vec read_logits(const SoftmaxArgs *args, const void *row, int64_t at) {
    return vec_read(row, args->x.dtype, at, args->x.cols, -INFINITY);
}

static void softmax_row(const SoftmaxArgs *args, const void *row, void *out) {
    int64_t cols = args->x.cols;
    Vec largest = vec_splat(-INFINITY), sums = {0};
    for (int64_t i = 0; i < cols; i += LANES)
        largest = vec_max(read_logits(args, row, i), largest);
    float shift = vec_largest(largest) == -INFINITY ? 0 : vec_largest(largest);
    double sum = 0;
    for (int64_t i = 0; i < cols; i += LANES) {
        sums += vec_exp(read_logits(args, row, i) - shift);
        if ((i + LANES) % 1024 != 0 && i + LANES < cols) continue;
        sum += vec_sum(sums); /* a long row's small terms would vanish in f32 */
        sums = vec_splat(0);
    }
    if (sum == 0) sum = 1; /* every element is -inf */
    float inverse = (float)(1 / sum), log_sum = args->log ? (float)log(sum) : 0;
    for (int64_t i = 0; i < cols; i += LANES) {
        Vec x = read_logits(args, row, i) - shift;
        vec_write(out, args->out.dtype, i, cols, args->log ? x - log_sum : vec_exp(x) * inverse);
    }
}

KernelError KERNEL(softmax)(Stream stream, const SoftmaxArgs *args) {
    (void)stream;
    CPU_FOR(cpu_threads_for(args->x.rows * args->x.cols), row, args->x.rows,
            softmax_row(args, matrix_row(&args->x, row), matrix_row(&args->out, row)));
    return NULL;
}
