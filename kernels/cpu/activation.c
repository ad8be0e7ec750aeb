/* Activations that come with more work: a bias's gradient, or a gate's product. */
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vecmath.h"

enum { SHARE = 4096 }; /* elements that a thread takes at a time */

static View flat(const Matrix *matrix) {
    return (View){matrix->data, matrix->dtype, 1, {matrix->rows * matrix->cols}, {1}};
}

/* Two passes: the second finds its rows in the cache, and is under 0.5% of a step. */
KernelError KERNEL(activation_backward)(Stream stream, const ActivationBackwardArgs *args) {
    const Matrix *summed = args->op == MAP_COPY ? &args->dy : &args->dx;
    MapArgs map = {.op = args->op,
                   .in = {{.view = flat(&args->dy)}, {.view = flat(&args->x)}},
                   .out = flat(&args->dx)};
    KernelError error = args->op == MAP_COPY ? NULL : KERNEL(map)(stream, &map);
    if (error || !args->dbias.data) return error;
    ReduceArgs sum = {REDUCE_SUM,
                      {1, summed->rows, summed->cols},
                      {summed->data, summed->dtype},
                      {args->dbias.data, DTYPE_F32},
                      args->dbias.accumulate};
    return KERNEL(reduce)(stream, &sum);
}

static void gate_share(SwigluArgs args, int64_t first) {
    int64_t end = min64(first + SHARE, args.count);
    for (int64_t i = first; i < end; i += LANES) {
        Vec gate = vec_read(args.gate, args.dtype, i, end, 0);
        Vec up = vec_read(args.up, args.dtype, i, end, 0);
        vec_write(args.out, args.dtype, i, end, vec_activation(MAP_SILU, gate) * up);
    }
}

KernelError KERNEL(swiglu)(Stream stream, const SwigluArgs *args) {
    (void)stream;
    CPU_FOR(cpu_threads_for(args->count), i, divide_up(args->count, SHARE),
            gate_share(*args, i * SHARE));
    return NULL;
}

static void gate_share_backward(SwigluBackwardArgs all, int64_t first) {
    SwigluArgs args = all.forward;
    int64_t end = min64(first + SHARE, args.count);
    for (int64_t i = first; i < end; i += LANES) {
        Vec gate = vec_read(args.gate, args.dtype, i, end, 0), s = vec_sigmoid(gate);
        Vec up = vec_read(args.up, args.dtype, i, end, 0);
        Vec dout = vec_read(args.out, args.dtype, i, end, 0);
        vec_write(all.dgate, args.dtype, i, end, dout * up * (s + gate * s * (1.0F - s)));
        vec_write(all.dup, args.dtype, i, end, dout * (gate * s));
    }
}

KernelError KERNEL(swiglu_backward)(Stream stream, const SwigluBackwardArgs *args) {
    (void)stream;
    CPU_FOR(cpu_threads_for(args->forward.count), i, divide_up(args->forward.count, SHARE),
            gate_share_backward(*args, i * SHARE));
    return NULL;
}
