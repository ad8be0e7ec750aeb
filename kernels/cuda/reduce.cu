/* Kernels along a dimension. Long sums go in parts, which are added in a fixed order. */
#include "kernels/cuda/device.cuh"

static __global__ void add_parts(const float *partial, Axis axis, float *out, bool accumulate) {
    FOR_EACH(i, axis.outer * axis.inner) {
        float sum = 0;
        for (int64_t part = 0; part < axis.length; part++)
            sum += partial[(i / axis.inner * axis.length + part) * axis.inner + i % axis.inner];
        out[i] = accumulate ? out[i] + sum : sum;
    }
}

void cuda_add_parts(const float *partial, Axis axis, float *out, bool accumulate) {
    launch(add_parts, for_each(axis.outer * axis.inner), partial, axis, out, accumulate);
}

template <bool SQUARES>
static __global__ void sum_runs(Array x, Axis axis, int64_t parts, int64_t run, float *partial) {
    FOR_EACH_BLOCK(item, axis.outer * parts) {
        const void *start =
            element_at(x.data, x.dtype, item / parts * axis.length + item % parts * run);
        int64_t length = least(run, axis.length - item % parts * run);
        float sum = 0;
        FOR_PACKS(col, length) {
            Pack pack = read_pack(start, x.dtype, col, length);
            EACH(i) sum += SQUARES ? pack.at[i] * pack.at[i] : pack.at[i];
        }
        sum = across_block<false>(sum);
        if (threadIdx.x == 0) partial[item] = sum;
    }
}

static __global__ void sum_columns(Array x, Axis axis, int64_t parts, int64_t run, float *partial) {
    int64_t packs = divide_up(axis.inner, PACK);
    FOR_EACH(item, axis.outer * parts * packs) {
        int64_t col = item % packs * PACK, first = item / packs % parts * run;
        Matrix rows = {element_at(x.data, x.dtype, item / packs / parts * axis.length * axis.inner),
                       x.dtype, axis.length, axis.inner, axis.inner};
        Pack sum = {};
        for (int64_t row = first; row < least(first + run, axis.length); row++) {
            Pack pack = read_row(rows, row, col);
            EACH(i) sum.at[i] += pack.at[i];
        }
        write_pack(partial + item / packs * axis.inner, DTYPE_F32, col, axis.inner, sum);
    }
}

template <bool SQUARES> static void sum_floats(Array x, Axis axis, float *out, bool accumulate) {
    int64_t shortest = axis.inner == 1 ? 8192 : 32;
    int64_t run = divide_up(std::max(shortest, divide_up(axis.length, 512)), PACK) * PACK;
    int64_t parts = divide_up(axis.length, run);
    float *partial = cuda_scratch(axis.outer * parts * axis.inner);
    if (!partial) return;
    if (axis.inner == 1)
        launch(sum_runs<SQUARES>, for_each_row(axis.outer * parts, std::min(run, axis.length)), x,
               axis, parts, run, partial);
    else
        launch(sum_columns, for_each(axis.outer * parts * divide_up(axis.inner, PACK)), x, axis,
               parts, run, partial);
    cuda_add_parts(partial, {axis.outer, parts, axis.inner}, out, accumulate);
}

KernelError cuda_sum_squares(Stream, const SumSquaresArgs *args) {
    sum_floats<true>({(void *)args->x, DTYPE_F32}, {1, args->count, 1}, args->out, true);
    return cuda_outcome();
}

/* Whether element i comes before element j: NaN first, then by value, then by place. */
DEVICE bool precedes(Array x, int64_t i, int64_t j, bool rising) {
    if (!dtype_is_float(x.dtype)) {
        int64_t a = read_integer(x.data, x.dtype, i), b = read_integer(x.data, x.dtype, j);
        return a == b ? i < j : (a < b) == rising;
    }
    float a = read_real(x.data, x.dtype, i), b = read_real(x.data, x.dtype, j);
    if (a != a || b != b) return a != a && (b == b || i < j);
    return a == b ? i < j : (a < b) == rising;
}

DEVICE void copy_element(Array to, int64_t at, Array from, int64_t place) {
    if (dtype_is_float(from.dtype))
        write_real(to.data, to.dtype, at, read_real(from.data, from.dtype, place));
    else
        write_integer(to.data, to.dtype, at, read_integer(from.data, from.dtype, place));
}

/* A warp for each result: the best element, or a sum of integers. */
static __global__ void reduce_by_warps(ReduceArgs args) {
    Axis axis = args.axis;
    bool sums = args.op == REDUCE_SUM, rising = args.op == REDUCE_MIN || args.op == REDUCE_ARGMIN;
    FOR_EACH_GROUP(item, axis.outer * axis.inner, WARP) {
        int64_t start = item / axis.inner * axis.length * axis.inner + item % axis.inner;
        long long held = sums ? 0 : start;
        for (int64_t i = lane_id(); i < axis.length; i += WARP) {
            int64_t at = start + i * axis.inner;
            if (sums) held = (uint64_t)held + read_integer(args.x.data, args.x.dtype, at);
            if (!sums && precedes(args.x, at, held, rising)) held = at;
        }
        for (int step = WARP / 2; step > 0; step /= 2) {
            long long other = __shfl_xor_sync(ALL_LANES, held, step);
            held = sums                                    ? (uint64_t)held + other
                   : precedes(args.x, other, held, rising) ? other
                                                           : held;
        }
        if (lane_id() != 0) continue;
        if (args.op == REDUCE_MAX || args.op == REDUCE_MIN)
            copy_element(args.out, item, args.x, held);
        else
            ((int64_t *)args.out.data)[item] = sums ? held : (held - start) / axis.inner + 1;
    }
}

KernelError cuda_reduce(Stream, const ReduceArgs *args) {
    if (args->op == REDUCE_SUM && dtype_is_float(args->x.dtype))
        sum_floats<false>(args->x, args->axis, (float *)args->out.data, args->accumulate);
    else
        launch(reduce_by_warps, for_each(args->axis.outer * args->axis.inner * WARP), *args);
    return cuda_outcome();
}

static __global__ void running_sums(CumsumArgs args) {
    Axis axis = args.axis;
    FOR_EACH(item, axis.outer * axis.inner) {
        int64_t at = item / axis.inner * axis.length * axis.inner + item % axis.inner;
        double real = 0;
        uint64_t whole = 0;
        for (int64_t i = 0; i < axis.length; i++, at += axis.inner) {
            if (dtype_is_float(args.x.dtype))
                ((float *)args.out.data)[at] =
                    (float)(real += read_real(args.x.data, args.x.dtype, at));
            else
                ((int64_t *)args.out.data)[at] = whole +=
                    read_integer(args.x.data, args.x.dtype, at);
        }
    }
}

KernelError cuda_cumsum(Stream, const CumsumArgs *args) {
    launch(running_sums, for_each(args->axis.outer * args->axis.inner), *args);
    return cuda_outcome();
}

/* Each element counts those before it, and gives up at k. */
static __global__ void rank_elements(TopkArgs args) {
    FOR_EACH(item, args.x.rows * args.x.cols) {
        int64_t row = item / args.x.cols, col = item % args.x.cols, rank = 0, k = args.values.cols;
        Array x = {element_at(args.x.data, args.x.dtype, row * args.x.stride), args.x.dtype};
        for (int64_t other = 0; other < args.x.cols && rank < k; other++)
            rank += precedes(x, other, col, false);
        if (rank >= k) continue;
        copy_element({args.values.data, x.dtype}, row * args.values.stride + rank, x, col);
        args.indices[row * k + rank] = col + 1;
    }
}

KernelError cuda_topk(Stream, const TopkArgs *args) {
    launch(rank_elements, for_each(args->x.rows * args->x.cols), *args);
    return cuda_outcome();
}
