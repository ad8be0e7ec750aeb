/* The optimizers: one pass each, which reads the clip factor and the count from device memory. */
#include "kernels/cuda/device.cuh"

DEVICE void write_weights(const Update &update, int64_t at, const Pack &weights) {
    write_pack(update.weights, DTYPE_F32, at, update.count, weights);
    if (update.rounded) write_pack(update.rounded, DTYPE_BF16, at, update.count, weights);
}

struct AdamFactors {
    float lr, l2, shrink, beta1, gain1, log_beta1, beta2, gain2, log_beta2, eps;
};

static __global__ void adam_pass(AdamArgs args, AdamFactors f) {
    float scale = *args.update.grad_scale, step = (float)*args.step;
    if (!(fabsf(scale) < INFINITY)) return;
    float step_size = f.lr / -expm1f(step * f.log_beta1),
          unbias = 1 / sqrtf(-expm1f(step * f.log_beta2));
    int64_t count = args.update.count;
    FOR_EACH(item, divide_up(count, PACK)) {
        int64_t at = item * PACK;
        Pack weights = read_pack(args.update.weights, DTYPE_F32, at, count);
        Pack grads = read_pack(args.update.grads, DTYPE_F32, at, count);
        Pack mean = read_pack(args.mean, DTYPE_F32, at, count),
             square = read_pack(args.square, DTYPE_F32, at, count);
        EACH(i) {
            float grad = grads.at[i] * scale + weights.at[i] * f.l2;
            mean.at[i] = mean.at[i] * f.beta1 + grad * f.gain1;
            square.at[i] = square.at[i] * f.beta2 + grad * grad * f.gain2;
            weights.at[i] = weights.at[i] * f.shrink -
                            step_size * mean.at[i] / (sqrtf(square.at[i]) * unbias + f.eps);
        }
        write_pack(args.mean, DTYPE_F32, at, count, mean);
        write_pack(args.square, DTYPE_F32, at, count, square);
        write_weights(args.update, at, weights);
    }
}

KernelError cuda_adam(Stream, const AdamArgs *args) {
    double lr = args->update.lr, decay = args->update.weight_decay;
    AdamFactors factors = {(float)lr,
                           args->decoupled ? 0 : (float)decay,
                           args->decoupled ? (float)(1 - lr * decay) : 1,
                           (float)args->beta1,
                           (float)(1 - args->beta1),
                           (float)log(args->beta1),
                           (float)args->beta2,
                           (float)(1 - args->beta2),
                           (float)log(args->beta2),
                           (float)args->eps};
    launch(adam_pass, for_each(divide_up(args->update.count, PACK)), *args, factors);
    return cuda_outcome();
}

static __global__ void sgd_pass(SgdArgs args, float lr, float l2, float momentum) {
    float scale = *args.update.grad_scale;
    if (!(fabsf(scale) < INFINITY)) return;
    int64_t count = args.update.count;
    FOR_EACH(item, divide_up(count, PACK)) {
        int64_t at = item * PACK;
        Pack weights = read_pack(args.update.weights, DTYPE_F32, at, count);
        Pack grads = read_pack(args.update.grads, DTYPE_F32, at, count);
        Pack velocity = args.velocity ? read_pack(args.velocity, DTYPE_F32, at, count) : Pack{};
        EACH(i) {
            float direction = grads.at[i] * scale + weights.at[i] * l2;
            velocity.at[i] = velocity.at[i] * momentum + direction;
            weights.at[i] -=
                lr * (args.velocity && args.nesterov ? direction + velocity.at[i] * momentum
                                                     : velocity.at[i]);
        }
        if (args.velocity) write_pack(args.velocity, DTYPE_F32, at, count, velocity);
        write_weights(args.update, at, weights);
    }
}

KernelError cuda_sgd(Stream, const SgdArgs *args) {
    launch(sgd_pass, for_each(divide_up(args->update.count, PACK)), *args, (float)args->update.lr,
           (float)args->update.weight_decay, (float)args->momentum);
    return cuda_outcome();
}
