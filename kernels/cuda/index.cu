/* Gather and scatter-add. One thread makes all the additions to an element, so runs repeat. */
#include "kernels/cuda/device.cuh"

enum { ROWS_A_WARP = 16 };

/* -1, with the fault set, if it is outside the table. */
DEVICE int64_t index_at(const IndexArgs &args, int64_t at, int *fault) {
    uint64_t index = (uint64_t)read_integer(args.index.data, args.index.dtype, at) - args.base;
    if (index < (uint64_t)args.axis.length) return index;
    *fault = FAULT_INDEX;
    return -1;
}

static __global__ void gather_rows(IndexArgs args, int *fault) {
    int64_t inner = args.axis.inner, packs = divide_up(inner, PACK);
    Matrix table = {args.table.data, args.table.dtype, 0, inner, inner};
    Matrix picked = {args.picked.data, args.picked.dtype, 0, inner, inner};
    FOR_EACH(item, args.axis.outer * args.count * packs) {
        int64_t row = item / packs, col = item % packs * PACK,
                index = index_at(args, row % args.count, fault);
        write_row(picked, row, col,
                  index < 0 ? Pack{}
                            : read_row(table, row / args.count * args.axis.length + index, col));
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
        launch(gather_rows, for_each(rows * divide_up(args->axis.inner, PACK)), *args,
               cuda_fault());
    else
        launch(gather_elements, for_each(rows * args->axis.inner), *args, cuda_fault());
    return cuda_outcome();
}

/* A warp owns a few rows and 256 columns of the table, and looks through the indices for them. */
static __global__ void scatter_rows(IndexArgs args, int64_t groups, int64_t slabs, int *fault) {
    int64_t inner = args.axis.inner;
    Matrix table = {args.table.data, DTYPE_F32, 0, inner, inner};
    Matrix picked = {args.picked.data, args.picked.dtype, 0, inner, inner};
    FOR_EACH_GROUP(item, args.axis.outer * groups * slabs, WARP) {
        int64_t col = (item % slabs * WARP + lane_id()) * PACK, outer = item / slabs / groups;
        for (int64_t first = 0; first < args.count; first += WARP) {
            int64_t own =
                first + lane_id() < args.count ? index_at(args, first + lane_id(), fault) : -1;
            unsigned found =
                __ballot_sync(ALL_LANES, own >= 0 && own / ROWS_A_WARP == item / slabs % groups);
            for (; found != 0 && col < inner; found &= found - 1) {
                int64_t i = first + __ffs((int)found) - 1,
                        row = outer * args.axis.length + index_at(args, i, fault);
                Pack sum = read_row(table, row, col),
                     more = read_row(picked, outer * args.count + i, col);
                EACH(j) sum.at[j] += more.at[j];
                write_row(table, row, col, sum);
            }
        }
    }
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
    int64_t groups = divide_up(args->axis.length, ROWS_A_WARP),
            slabs = divide_up(args->axis.inner, WARP * PACK);
    if (moves_rows(args) && groups > 0)
        launch(scatter_rows, for_each(args->axis.outer * groups * slabs * WARP), *args, groups,
               slabs, cuda_fault());
    else
        launch(scatter_elements, for_each(args->axis.outer * args->axis.inner), *args,
               cuda_fault());
    return cuda_outcome();
}
