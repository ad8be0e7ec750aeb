/* Rotary positions. A row's sines and cosines serve all of its heads. */
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

static void turn_row(RotaryArgs args, int64_t row) {
    const void *x = matrix_row(&args.x, row);
    void *out = matrix_row(&args.out, row);
    DType dtype = args.x.dtype;
    int64_t half = args.head_size / 2;
    for (int64_t i = 0; i < half; i += LANES) {
        Vec sines = {0}, cosines = {0};
        for (int64_t lane = 0; lane < min64(LANES, half - i); lane++) {
            float angle = (float)args.positions[row] * args.frequencies[i + lane];
            sines[lane] = args.inverse ? -sinf(angle) : sinf(angle);
            cosines[lane] = cosf(angle);
        }
        for (int64_t head = 0; head < args.x.cols; head += args.head_size) {
            int64_t middle = head + half, end = middle + half;
            Vec low = vec_read(x, dtype, head + i, middle, 0);
            Vec high = vec_read(x, dtype, middle + i, end, 0);
            vec_write(out, dtype, head + i, middle, low * cosines - high * sines);
            vec_write(out, dtype, middle + i, end, high * cosines + low * sines);
        }
    }
}

KernelError KERNEL(rotary)(Stream stream, const RotaryArgs *args) {
    (void)stream;
    CPU_FOR(cpu_threads_for(args->x.rows * args->x.cols), row, args->x.rows, turn_row(*args, row));
    return NULL;
}
