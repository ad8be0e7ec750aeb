/* Sums along a dimension. Long ones go in parts, which are added in a fixed order. */
#include "kernels/cuda/cub.cuh"

enum { PART_LANES = 32, LONG_SCAN = 256 };

/* A block is a grid of results by `lanes`, and each lane takes every so many of a result's parts.
 */
static __global__ void add_parts(const float *partial, Axis axis, int lanes, Total first,
                                 Total second) {
    float *sums = (float *)shared_memory();
    int width = BLOCK / lanes, lane = threadIdx.x / width;
    int64_t each = axis.outer * axis.inner, results = second.data ? 2 * each : each;
    FOR_EACH_BLOCK(item, divide_up(results, width)) {
        int64_t i = item * width + threadIdx.x % width;
        const float *parts = partial + i / axis.inner * axis.length * axis.inner + i % axis.inner;
        float sum = 0;
        for (int64_t part = lane; i < results && part < axis.length; part += lanes)
            sum += parts[part * axis.inner];
        if (lanes > 1) {
            __syncthreads(); /* the last item's sums have been read */
            sums[threadIdx.x] = sum;
            __syncthreads();
        }
        if (lane != 0 || i >= results) continue;
        for (int other = 1; other < lanes; other++)
            sum += sums[other * width + threadIdx.x];
        float *out = i < each ? first.data + i : second.data + (i - each);
        *out = (i < each ? first.accumulate : second.accumulate) ? *out + sum : sum;
    }
}

void cuda_add_parts(const float *partial, Axis axis, Total first, Total second) {
    int lanes = axis.length < PART_LANES / 2 ? 1 : PART_LANES;
    int64_t results = axis.outer * axis.inner * (second.data ? 2 : 1);
    launch(add_parts, {divide_up(results * lanes, BLOCK), BLOCK, BLOCK * sizeof(float)}, partial,
           axis, lanes, first, second);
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
    cuda_add_parts(partial, {axis.outer, parts, axis.inner}, {out, accumulate});
}

KernelError cuda_sum_squares(Stream, const SumSquaresArgs *args) {
    sum_floats<true>({(void *)args->x, DTYPE_F32}, {1, args->count, 1}, args->out, true);
    return cuda_outcome();
}

static __global__ void sum_integers(ReduceArgs args) {
    Axis axis = args.axis;
    FOR_EACH_GROUP(item, axis.outer * axis.inner, WARP) {
        int64_t start = item / axis.inner * axis.length * axis.inner + item % axis.inner;
        uint64_t sum = 0;
        for (int64_t i = lane_id(); i < axis.length; i += WARP)
            sum += read_integer(args.x.data, args.x.dtype, start + i * axis.inner);
        for (int step = WARP / 2; step > 0; step /= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (lane_id() == 0) ((int64_t *)args.out.data)[item] = sum;
    }
}

KernelError cuda_reduce(Stream, const ReduceArgs *args) {
    if (args->op != REDUCE_SUM)
        cuda_find_best(*args);
    else if (dtype_is_float(args->x.dtype))
        sum_floats<false>(args->x, args->axis, (float *)args->out.data, args->accumulate);
    else
        launch(sum_integers, for_each(args->axis.outer * args->axis.inner * WARP), *args);
    return cuda_outcome();
}

/* Adds the elements from `first` up to `end` of one line to `sum`, which is a double or wraps. */
template <bool WRITES, class Sum>
DEVICE Sum add_run(const CumsumArgs &args, int64_t line, int64_t first, int64_t end, Sum sum) {
    Axis axis = args.axis;
    int64_t start = line / axis.inner * axis.length * axis.inner + line % axis.inner;
    for (int64_t i = first; i < least(end, axis.length); i++) {
        int64_t at = start + i * axis.inner;
        if constexpr (std::is_same_v<Sum, double>) {
            sum += read_real(args.x.data, args.x.dtype, at);
            if (WRITES) ((float *)args.out.data)[at] = (float)sum;
        } else {
            sum += read_integer(args.x.data, args.x.dtype, at);
            if (WRITES) ((int64_t *)args.out.data)[at] = sum;
        }
    }
    return sum;
}

template <class Sum> static __global__ void scan_by_threads(CumsumArgs args) {
    FOR_EACH(line, args.axis.outer * args.axis.inner)
    add_run<true, Sum>(args, line, 0, args.axis.length, 0);
}

/* A block takes a line, a pack to a thread at a time. */
template <class Sum> static __global__ void scan_by_blocks(CumsumArgs args) {
    FOR_EACH_BLOCK(line, args.axis.outer * args.axis.inner) {
        Sum carried = 0, total = 0;
        for (int64_t tile = 0; tile < args.axis.length; tile += CUB_THREADS * PACK) {
            int64_t first = tile + threadIdx.x * PACK;
            Sum before =
                block_sum_before(add_run<false, Sum>(args, line, first, first + PACK, 0), total);
            add_run<true>(args, line, first, first + PACK, carried + before);
            carried += total;
        }
    }
}

template <class Sum> static void scan(const CumsumArgs &args) {
    int64_t lines = args.axis.outer * args.axis.inner;
    if (cuda_setting(GPU_CUB) && args.axis.length >= LONG_SCAN)
        launch(scan_by_blocks<Sum>, {lines, CUB_THREADS, CUB_SHARED_BYTES}, args);
    else
        launch(scan_by_threads<Sum>, for_each(lines), args);
}

KernelError cuda_cumsum(Stream, const CumsumArgs *args) {
    dtype_is_float(args->x.dtype) ? scan<double>(*args) : scan<uint64_t>(*args);
    return cuda_outcome();
}
