/* Norms, dropout and rotary positions. A thread keeps its first pack of a row in registers, which
 * is all of them up to a width of 4,096. The others come from the cache in later passes. */
#include "kernels/cuda/device.cuh"

DEVICE Mask row_mask(const DropoutArgs &args, int64_t row) {
    return args.dropout.p > 0 ? mask_of(args.dropout, row, 0) : Mask{};
}

/* Writes a pack of the result, and returns it as it was stored. */
DEVICE Pack drop_pack(const DropoutArgs &args, Mask mask, int64_t row, int64_t col) {
    Pack x = read_row(args.x, row, col);
    Pack sum = args.residual.data ? read_row(args.residual, row, col) : Pack{};
    if (args.dropout.p > 0) {
        EACH(i) sum.at[i] = fmaf(x.at[i], mask_factor(args.dropout, mask, col + i), sum.at[i]);
    } else {
        EACH(i) sum.at[i] += x.at[i];
    }
    write_row(args.out, row, col, sum);
    if (args.out.dtype == DTYPE_BF16)
        EACH(i) sum.at[i] = bf16_to_f32((uint16_t)pack_bf16(sum.at[i], 0));
    return sum;
}

static __global__ void drop(DropoutArgs args) {
    FOR_EACH_BLOCK(row, args.x.rows) {
        Mask mask = row_mask(args, row);
        FOR_PACKS(col, args.x.cols) drop_pack(args, mask, row, col);
    }
}

KernelError cuda_dropout(Stream, const DropoutArgs *args) {
    launch(drop, for_each_row(args->x.rows, args->x.cols), *args);
    return cuda_outcome();
}

DEVICE bool is_first_pack(int64_t col) {
    return col == threadIdx.x * PACK;
}

static __global__ void __launch_bounds__(ROW_THREADS) normalise(NormArgs args) {
    int64_t cols = args.x.cols;
    FOR_EACH_BLOCK(row, args.x.rows) {
        Mask mask = row_mask(args.sum, row);
        Pack held = {};
        float mean = 0, squares = 0;
        FOR_PACKS(col, cols) {
            Pack x = args.sum.out.data ? drop_pack(args.sum, mask, row, col)
                                       : read_row(args.x, row, col);
            if (is_first_pack(col)) held = x;
            EACH(i) mean += x.at[i];
        }
        mean = args.mean ? across_block<false>(mean) / cols : 0;
        FOR_PACKS(col, cols) {
            Pack x = is_first_pack(col) ? held : read_row(args.x, row, col);
            EACH(i) squares += col + i < cols ? (x.at[i] - mean) * (x.at[i] - mean) : 0;
        }
        float inv_std = 1 / sqrtf(across_block<false>(squares) / cols + args.eps);
        FOR_PACKS(col, cols) {
            Pack x = is_first_pack(col) ? held : read_row(args.x, row, col);
            Pack gain = read_pack(args.gain, DTYPE_F32, col, cols);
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

/* Adds a pack to a block's sums: to `held` if it is the thread's first, and else to memory. */
DEVICE void add_to_sums(Pack &held, float *sums, bool is_first_row, int64_t col, int64_t cols,
                        Pack more) {
    if (is_first_pack(col)) {
        EACH(i) held.at[i] += more.at[i];
        return;
    }
    Pack old = is_first_row ? Pack{} : read_pack(sums, DTYPE_F32, col, cols);
    EACH(i) more.at[i] += old.at[i];
    write_pack(sums, DTYPE_F32, col, cols, more);
}

/* A block takes a run of rows, and adds up their shares of dgain and dbias in a row of its own. */
static __global__ void __launch_bounds__(ROW_THREADS)
    normalise_backward(NormBackwardArgs args, int64_t run, float *dgains, float *dbiases) {
    int64_t cols = args.x.cols, first = blockIdx.x * run;
    dgains += blockIdx.x * cols;
    dbiases += blockIdx.x * cols;
    Pack dgain = {}, dbias = {};
    for (int64_t row = first; row < least(first + run, args.x.rows); row++) {
        float mean = args.mean ? args.mean[row] : 0, inv_std = args.inv_std[row], sum = 0, dot = 0;
        FOR_PACKS(col, cols) {
            Pack x = read_row(args.x, row, col, mean), dy = read_row(args.dy, row, col);
            Pack gain = read_pack(args.gain, DTYPE_F32, col, cols), along;
            EACH(i) {
                along.at[i] = dy.at[i] * (x.at[i] - mean) * inv_std;
                sum += dy.at[i] * gain.at[i];
                dot += along.at[i] * gain.at[i];
            }
            add_to_sums(dgain, dgains, row == first, col, cols, along);
            if (args.dbias.data) add_to_sums(dbias, dbiases, row == first, col, cols, dy);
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
            if (args.rounded.data) write_row(args.rounded, row, col, dx);
        }
    }
    write_pack(dgains, DTYPE_F32, threadIdx.x * PACK, cols, dgain);
    if (args.dbias.data) write_pack(dbiases, DTYPE_F32, threadIdx.x * PACK, cols, dbias);
}

KernelError cuda_norm_backward(Stream, const NormBackwardArgs *args) {
    int64_t cols = args->x.cols, run = std::max<int64_t>(4, divide_up(args->x.rows, 2048));
    int64_t parts = divide_up(args->x.rows, run);
    float *dgains = cuda_scratch(2 * parts * cols), *dbiases = dgains + parts * cols;
    if (!dgains) return cuda_outcome();
    launch(normalise_backward, for_each_row(parts, cols), *args, run, dgains, dbiases);
    /* One launch makes both totals, unless its blocks would then race for the same one. */
    bool together = args->dgain.data && args->dgain.data != args->dbias.data;
    if (args->dgain.data)
        cuda_add_parts(dgains, {1, parts, cols}, args->dgain, together ? args->dbias : Total{});
    if (args->dbias.data && !together) cuda_add_parts(dbiases, {1, parts, cols}, args->dbias);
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
