/* The gradient's norm and the optimizers' updates: one pass each, bound by memory. */
#include <float.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

enum { CHUNK = 4096 };

INLINE Vec read_f32(const float *from, int64_t at, int64_t end) {
    return vec_read(from, DTYPE_F32, at, end, 0);
}

static float chunk_squares(const float *x, int64_t count) {
    enum { CHAINS = 4 };
    Vec sums[CHAINS] = {0};
    for (int64_t i = 0; i < count; i += CHAINS * (int64_t)LANES) {
        for (int64_t chain = 0; chain < CHAINS; chain++) {
            Vec value = read_f32(x, i + chain * LANES, count);
            sums[chain] += value * value;
        }
    }
    return vec_sum(sums[0] + sums[1] + sums[2] + sums[3]);
}

KernelError KERNEL(sum_squares)(Stream stream, const SumSquaresArgs *args) {
    (void)stream;
    int64_t chunks = divide_up(args->count, CHUNK);
    float *sums = cpu_scratch(chunks * sizeof *sums);
    if (!sums) return "out of memory for the gradient norm's working space";
    CPU_FOR(cpu_threads_for(args->count / 4), i, chunks,
            sums[i] = chunk_squares(args->x + i * CHUNK, min64(CHUNK, args->count - i * CHUNK)));
    double total = *args->out;
    for (int64_t i = 0; i < chunks; i++)
        total += sums[i];
    *args->out = (float)total;
    return NULL;
}

INLINE void write_weights(const Update *update, int64_t at, int64_t end, Vec weights) {
    vec_write(update->weights, DTYPE_F32, at, end, weights);
    if (update->rounded) vec_write(update->rounded, DTYPE_BF16, at, end, weights);
}

/* Adam's constants for one update. */
typedef struct {
    float grad_scale, l2, shrink, beta1, gain1, beta2, gain2, step_size, unbias, eps;
} AdamFactors;

static void adam_chunk(AdamArgs args, AdamFactors f, int64_t start) {
    int64_t end = min64(start + CHUNK, args.update.count);
    unsigned mode = cpu_flush_subnormals();
    for (int64_t i = start; i < end; i += LANES) {
        Vec weights = read_f32(args.update.weights, i, end);
        Vec grad = read_f32(args.update.grads, i, end) * f.grad_scale + weights * f.l2;
        Vec mean = read_f32(args.mean, i, end) * f.beta1 + grad * f.gain1;
        Vec square = read_f32(args.square, i, end) * f.beta2 + grad * grad * f.gain2;
        vec_write(args.mean, DTYPE_F32, i, end, mean);
        vec_write(args.square, DTYPE_F32, i, end, square);
        Vec change = f.step_size * mean / (vec_sqrt(square) * f.unbias + f.eps);
        write_weights(&args.update, i, end, weights * f.shrink - change);
    }
    cpu_restore_subnormals(mode);
}

KernelError KERNEL(adam)(Stream stream, const AdamArgs *args) {
    (void)stream;
    const Update *update = &args->update;
    if (!isfinite(*update->grad_scale)) return NULL;
    double step = (double)*args->step;
    AdamFactors factors = {
        .grad_scale = *update->grad_scale,
        .l2 = args->decoupled ? 0 : (float)update->weight_decay,
        .shrink = args->decoupled ? (float)(1 - update->lr * update->weight_decay) : 1,
        .beta1 = (float)args->beta1,
        .gain1 = (float)(1 - args->beta1),
        .beta2 = (float)args->beta2,
        .gain2 = (float)(1 - args->beta2),
        .step_size = (float)(update->lr / (1 - pow(args->beta1, step))),
        .unbias = (float)(1 / sqrt(1 - pow(args->beta2, step))),
        /* At least the largest gradient whose share of the square is flushed to 0. */
        .eps = (float)fmax(args->eps, sqrt(FLT_MIN / (1 - args->beta2))),
    };
    CPU_FOR(cpu_threads_for(update->count), i, divide_up(update->count, CHUNK),
            adam_chunk(*args, factors, i * CHUNK));
    return NULL;
}

static void sgd_chunk(SgdArgs args, int64_t start) {
    int64_t end = min64(start + CHUNK, args.update.count);
    unsigned mode = cpu_flush_subnormals();
    float scale = *args.update.grad_scale, l2 = (float)args.update.weight_decay;
    float lr = (float)args.update.lr, momentum = (float)args.momentum;
    for (int64_t i = start; i < end; i += LANES) {
        Vec weights = read_f32(args.update.weights, i, end);
        Vec direction = read_f32(args.update.grads, i, end) * scale + weights * l2;
        if (args.velocity) {
            Vec velocity = read_f32(args.velocity, i, end) * momentum + direction;
            vec_write(args.velocity, DTYPE_F32, i, end, velocity);
            direction = args.nesterov ? direction + velocity * momentum : velocity;
        }
        write_weights(&args.update, i, end, weights - lr * direction);
    }
    cpu_restore_subnormals(mode);
}

KernelError KERNEL(sgd)(Stream stream, const SgdArgs *args) {
    (void)stream;
    const Update *update = &args->update;
    if (!isfinite(*update->grad_scale)) return NULL;
    CPU_FOR(cpu_threads_for(update->count), i, divide_up(update->count, CHUNK),
            sgd_chunk(*args, i * CHUNK));
    return NULL;
}
