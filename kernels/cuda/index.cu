/* Gathers and scatters. Additions to an element come in a fixed order, so runs repeat. */
#include "kernels/cuda/sort.cuh"

enum { RUN = 32 }; /* of sorted indices, which one thread adds up */

/* -1, with the fault set, if it is outside the table. */
DEVICE int64_t index_at(const IndexArgs &args, int64_t at, int *fault) {
    uint64_t index = (uint64_t)read_integer(args.index.data, args.index.dtype, at) - args.base;
    if (index < (uint64_t)args.axis.length) return index;
    *fault = FAULT_INDEX;
    return -1;
}

template <bool TO_TABLE> static __global__ void move_rows(IndexArgs args, int *fault) {
    int64_t inner = args.axis.inner, packs = divide_up(inner, PACK);
    Matrix table = {args.table.data, args.table.dtype, 0, inner, inner};
    Matrix picked = {args.picked.data, args.picked.dtype, 0, inner, inner};
    FOR_EACH(item, args.axis.outer * args.count * packs) {
        int64_t row = item / packs, col = item % packs * PACK,
                index = index_at(args, row % args.count, fault);
        int64_t place = row / args.count * args.axis.length + index;
        if (!TO_TABLE)
            write_row(picked, row, col, index < 0 ? Pack{} : read_row(table, place, col));
        if (TO_TABLE && index >= 0) write_row(table, place, col, read_row(picked, row, col));
    }
}

static __global__ void gather_elements(IndexArgs args, int *fault) {
    int64_t inner = args.axis.inner;
    DType dtype = args.table.dtype;
    FOR_EACH(item, args.axis.outer * args.count * inner) {
        int64_t index = index_at(args, args.per_slice ? item / inner % args.count : item, fault);
        int64_t at = (item / inner / args.count * args.axis.length + index) * inner + item % inner;
        if (dtype_is_float(dtype))
            write_real(args.picked.data, dtype, item,
                       index < 0 ? 0 : read_real(args.table.data, dtype, at));
        else
            write_integer(args.picked.data, dtype, item,
                          index < 0 ? 0 : read_integer(args.table.data, dtype, at));
    }
}

static bool moves_rows(const IndexArgs *args) {
    return args->per_slice && dtype_is_float(args->picked.dtype) && args->axis.inner >= PACK;
}

KernelError cuda_gather(Stream, const IndexArgs *args) {
    int64_t rows = args->axis.outer * args->count;
    if (moves_rows(args))
        launch(move_rows<false>, for_each(rows * divide_up(args->axis.inner, PACK)), *args,
               cuda_fault());
    else
        launch(gather_elements, for_each(rows * args->axis.inner), *args, cuda_fault());
    return cuda_outcome();
}

KernelError cuda_scatter(Stream, const IndexArgs *args) {
    launch(move_rows<true>,
           for_each(args->axis.outer * args->count * divide_up(args->axis.inner, PACK)), *args,
           cuda_fault());
    return cuda_outcome();
}

/* A pair is a row of the table, or its length for a bad index, and the picked row that goes there.
 */
static __global__ void pair_rows(IndexArgs args, Pairs pairs, int *fault) {
    FOR_EACH(i, args.count) {
        int64_t index = index_at(args, i, fault);
        pairs.keys[i] = (uint32_t)(index < 0 ? args.axis.length : index);
        pairs.values[i] = (uint32_t)i;
    }
}

/* The sum of the picked rows that share pair i's key, from there to the end of its run. */
DEVICE Pack sum_in_run(const IndexArgs &args, const Pairs &pairs, int64_t i, int64_t col) {
    Matrix picked = {args.picked.data, args.picked.dtype, 0, args.axis.inner, args.axis.inner};
    int64_t end = least(pairs.count, (i / RUN + 1) * RUN);
    Pack sum = {};
    for (uint32_t key = pairs.keys[i]; i < end && pairs.keys[i] == key; i++) {
        Pack more = read_row(picked, pairs.values[i], col);
        EACH(j) sum.at[j] += more.at[j];
    }
    return sum;
}

/* A frequent token spans many runs. Each run but its first leaves a sum in a row of `carried`. */
static __global__ void sum_carried(IndexArgs args, Pairs pairs, Matrix carried) {
    int64_t packs = divide_up(carried.cols, PACK);
    FOR_EACH(item, carried.rows * packs) {
        int64_t run = item / packs, col = item % packs * PACK, i = run * RUN;
        if (i > 0 && pairs.keys[i] == pairs.keys[i - 1])
            write_row(carried, run, col, sum_in_run(args, pairs, i, col));
    }
}

/* The first pair with each key adds all of them to the table. */
static __global__ void sum_segments(IndexArgs args, Pairs pairs, Matrix carried) {
    Matrix table = {args.table.data, DTYPE_F32, 0, carried.cols, carried.cols};
    int64_t packs = divide_up(table.cols, PACK);
    FOR_EACH(item, pairs.count * packs) {
        int64_t i = item / packs, col = item % packs * PACK, key = pairs.keys[i];
        if (key == args.axis.length || (i > 0 && key == pairs.keys[i - 1])) continue;
        Pack sum = sum_in_run(args, pairs, i, col), old = read_row(table, key, col);
        for (int64_t run = i / RUN + 1; run < carried.rows && pairs.keys[run * RUN] == key; run++) {
            Pack more = read_row(carried, run, col);
            EACH(j) sum.at[j] += more.at[j];
        }
        EACH(j) sum.at[j] += old.at[j];
        write_row(table, key, col, sum);
    }
}

/* An embedding's gradient: the ids are sorted, so that each row's additions lie together. */
static void add_sorted_rows(const IndexArgs &args) {
    int64_t inner = args.axis.inner, packs = divide_up(inner, PACK),
            runs = divide_up(args.count, RUN);
    int bits = bits_for(args.axis.length);
    Pairs pairs = {};
    Matrix carried = {scratch_for_pairs(args.count, bits, runs * inner, &pairs), DTYPE_F32, runs,
                      inner, inner};
    if (!carried.data) return;
    launch(pair_rows, for_each(args.count), args, pairs, cuda_fault());
    if (!cub_sort(pairs, bits)) return;
    launch(sum_carried, for_each(runs * packs), args, pairs, carried);
    launch(sum_segments, for_each(args.count * packs), args, pairs, carried);
}

static __global__ void scatter_elements(IndexArgs args, int *fault) {
    int64_t inner = args.axis.inner;
    DType dtype = args.picked.dtype;
    FOR_EACH(item, args.axis.outer * inner) {
        for (int64_t i = 0; i < args.count; i++) {
            int64_t from = (item / inner * args.count + i) * inner + item % inner;
            int64_t index = index_at(args, args.per_slice ? i : from, fault);
            int64_t at = (item / inner * args.axis.length + index) * inner + item % inner;
            if (index < 0) continue;
            if (dtype_is_float(dtype))
                ((float *)args.table.data)[at] += read_real(args.picked.data, dtype, from);
            else
                write_integer(args.table.data, dtype, at,
                              (uint64_t)read_integer(args.table.data, dtype, at) +
                                  read_integer(args.picked.data, dtype, from));
        }
    }
}

KernelError cuda_scatter_add(Stream, const IndexArgs *args) {
    if (moves_rows(args) && args->axis.outer == 1 && args->count > RUN && can_sort(args->count) &&
        args->axis.length < UINT32_MAX)
        add_sorted_rows(*args);
    else
        launch(scatter_elements, for_each(args->axis.outer * args->axis.inner), *args,
               cuda_fault());
    return cuda_outcome();
}
