/* Norms, dropout and rotary positions. A row's later passes come from the cache. */
#include "kernels/cuda/device.cuh"

static __global__ void drop(DropoutArgs args) {
    FOR_EACH_BLOCK(row, args.x.rows) {
        Mask mask = mask_of(args.dropout, row, 0);
        FOR_PACKS(col, args.x.cols) {
            Pack x = read_row(args.x, row, col);
            Pack sum = args.residual.data ? read_row(args.residual, row, col) : Pack{};
            EACH(i) sum.at[i] += x.at[i] * mask_factor(args.dropout, mask, col + i);
            write_row(args.out, row, col, sum);
        }
    }
}

KernelError cuda_dropout(Stream, const DropoutArgs *args) {
    launch(drop, for_each_row(args->x.rows, args->x.cols), *args);
    return cuda_outcome();
}

static __global__ void normalise(NormArgs args) {
    int64_t cols = args.x.cols;
    FOR_EACH_BLOCK(row, args.x.rows) {
        float mean = 0, squares = 0;
        if (args.mean) {
            FOR_PACKS(col, cols) {
                Pack x = read_row(args.x, row, col);
                EACH(i) mean += x.at[i];
            }
            mean = across_block<false>(mean) / cols;
        }
        FOR_PACKS(col, cols) {
            Pack x = read_row(args.x, row, col, mean);
            EACH(i) squares += (x.at[i] - mean) * (x.at[i] - mean);
        }
        float inv_std = 1 / sqrtf(across_block<false>(squares) / cols + args.eps);
        FOR_PACKS(col, cols) {
            Pack x = read_row(args.x, row, col), gain = read_pack(args.gain, DTYPE_F32, col, cols);
            Pack y = args.bias ? read_pack(args.bias, DTYPE_F32, col, cols) : Pack{};
            EACH(i) y.at[i] += (x.at[i] - mean) * inv_std * gain.at[i];
            write_row(args.y, row, col, y);
        }
        if (threadIdx.x != 0) continue;
        if (args.mean) args.mean[row] = mean;
        args.inv_std[row] = inv_std;
    }
}

KernelError cuda_norm(Stream, const NormArgs *args) {
    launch(normalise, for_each_row(args->x.rows, args->x.cols), *args);
    return cuda_outcome();
}

/* A block takes a run of rows, and adds up their shares of dgain and dbias in a row of its own. */
static __global__ void normalise_backward(NormBackwardArgs args, int64_t run, float *dgains,
                                          float *dbiases) {
    int64_t cols = args.x.cols, first = blockIdx.x * run;
    dgains += blockIdx.x * cols;
    dbiases += blockIdx.x * cols;
    for (int64_t row = first; row < least(first + run, args.x.rows); row++) {
        float mean = args.mean ? args.mean[row] : 0, inv_std = args.inv_std[row], sum = 0, dot = 0;
        FOR_PACKS(col, cols) {
            Pack x = read_row(args.x, row, col, mean), dy = read_row(args.dy, row, col);
            Pack gain = read_pack(args.gain, DTYPE_F32, col, cols);
            Pack dgain = row > first ? read_pack(dgains, DTYPE_F32, col, cols) : Pack{};
            Pack dbias = row > first ? read_pack(dbiases, DTYPE_F32, col, cols) : Pack{};
            EACH(i) {
                float along = dy.at[i] * (x.at[i] - mean) * inv_std;
                dgain.at[i] += along;
                dbias.at[i] += dy.at[i];
                sum += dy.at[i] * gain.at[i];
                dot += along * gain.at[i];
            }
            write_pack(dgains, DTYPE_F32, col, cols, dgain);
            write_pack(dbiases, DTYPE_F32, col, cols, dbias);
        }
        float shift = args.mean ? across_block<false>(sum) / cols : 0;
        float along = across_block<false>(dot) / cols * inv_std;
        FOR_PACKS(col, cols) {
            Pack x = read_row(args.x, row, col), dy = read_row(args.dy, row, col);
            Pack gain = read_pack(args.gain, DTYPE_F32, col, cols);
            Pack dx = args.residual.data ? read_row(args.residual, row, col) : Pack{};
            EACH(i)
            dx.at[i] += (dy.at[i] * gain.at[i] - shift - (x.at[i] - mean) * along) * inv_std;
            write_row(args.dx, row, col, dx);
        }
    }
}

KernelError cuda_norm_backward(Stream, const NormBackwardArgs *args) {
    int64_t cols = args->x.cols, run = std::max<int64_t>(4, divide_up(args->x.rows, 2048));
    int64_t parts = divide_up(args->x.rows, run);
    float *dgains = cuda_scratch(2 * parts * cols), *dbiases = dgains + parts * cols;
    if (!dgains) return cuda_outcome();
    launch(normalise_backward, for_each_row(parts, cols), *args, run, dgains, dbiases);
    if (args->dgain) cuda_add_parts(dgains, {1, parts, cols}, args->dgain, true);
    if (args->dbias) cuda_add_parts(dbiases, {1, parts, cols}, args->dbias, true);
    return cuda_outcome();
}

static __global__ void turn(RotaryArgs args) {
    int64_t half = args.head_size / 2;
    DType dtype = args.x.dtype;
    FOR_EACH(item, args.x.rows * half) {
        int64_t row = item / half, from = row * args.x.stride, to = row * args.out.stride;
        float sine, cosine;
        sine_and_cosine((float)args.positions[row] * args.frequencies[item % half], &sine, &cosine);
        if (args.inverse) sine = -sine;
        for (int64_t col = item % half; col < args.x.cols; col += args.head_size) {
            float low = read_real(args.x.data, dtype, from + col);
            float high = read_real(args.x.data, dtype, from + col + half);
            write_real(args.out.data, dtype, to + col, low * cosine - high * sine);
            write_real(args.out.data, dtype, to + col + half, high * cosine + low * sine);
        }
    }
}

KernelError cuda_rotary(Stream, const RotaryArgs *args) {
    launch(turn, for_each(args->x.rows * args->head_size / 2), *args);
    return cuda_outcome();
}
