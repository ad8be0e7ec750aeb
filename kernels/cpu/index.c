/* Picking elements by index, replacing them, and adding to them. */
#include <inttypes.h>

#include "kernels/cpu/elements.h"
#include "kernels/cpu/kernels.h"

static int64_t picked_count(const IndexArgs *args) {
    return args->axis.outer * args->count * args->axis.inner;
}

/* Runs before anything is written, so that a bad index changes nothing. */
static KernelError check_indices(const IndexArgs *args) {
    int64_t count = args->per_slice ? args->count : picked_count(args);
    int64_t last = args->base + args->axis.length - 1;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = read_integer(args->index, i);
        if (index < args->base || index > last)
            return cpu_error("index %" PRId64 " is outside the range %" PRId64 " to %" PRId64,
                             index, args->base, last);
    }
    return NULL;
}

/* Where in the table slice o starts its row for the index at `at`. */
INLINE int64_t table_row(const IndexArgs *args, int64_t o, int64_t at) {
    return (o * args->axis.length + read_integer(args->index, at) - args->base) * args->axis.inner;
}

static void gather_row(const IndexArgs *args, int64_t o, int64_t i) {
    int64_t inner = args->axis.inner, at = (o * args->count + i) * inner;
    int64_t size = dtype_size(args->table.dtype);
    char *picked = array_from(args->picked, at).data;
    if (args->per_slice) {
        memcpy(picked, array_from(args->table, table_row(args, o, i)).data, inner * size);
        return;
    }
    for (int64_t n = 0; n < inner; n++)
        memcpy(picked + n * size, array_from(args->table, table_row(args, o, at + n) + n).data,
               size);
}

KernelError KERNEL(gather)(Stream stream, const IndexArgs *args) {
    (void)stream;
    KernelError error = check_indices(args);
    if (error || picked_count(args) == 0) return error;
    CPU_FOR(cpu_threads_for(picked_count(args)), i, args->axis.outer * args->count,
            gather_row(args, i / args->count, i % args->count));
    return NULL;
}

static void replace_row(const IndexArgs *args, int64_t o, int64_t i) {
    int64_t inner = args->axis.inner;
    Array from = array_from(args->picked, (o * args->count + i) * inner);
    Array to = array_from(args->table, table_row(args, o, i));
    for (int64_t n = 0; n < inner; n += LANES)
        vec_write(to.data, to.dtype, n, inner, vec_read(from.data, from.dtype, n, inner, 0));
}

KernelError KERNEL(scatter)(Stream stream, const IndexArgs *args) {
    (void)stream;
    KernelError error = check_indices(args);
    if (error || picked_count(args) == 0) return error;
    CPU_FOR(cpu_threads_for(picked_count(args)), i, args->axis.outer * args->count,
            replace_row(args, i / args->count, i % args->count));
    return NULL;
}

static void add_floats(float *row, Array picked, int64_t first, int64_t end) {
    for (int64_t n = first; n < end; n += LANES) {
        Vec added = vec_read(picked.data, picked.dtype, n, end, 0);
        vec_write(row, DTYPE_F32, n, end, vec_read(row, DTYPE_F32, n, end, 0) + added);
    }
}

static void add_element(Array table, int64_t to, Array picked, int64_t from) {
    if (dtype_is_float(picked.dtype))
        ((float *)table.data)[to] += read_float(picked, from);
    else
        write_integer(table, to, wrapping_add(read_integer(table, to), read_integer(picked, from)));
}

static void scatter_columns(const IndexArgs *args, int64_t o, int64_t first, int64_t width) {
    int64_t end = min64(first + width, args->axis.inner);
    for (int64_t i = 0; i < args->count; i++) {
        int64_t at = (o * args->count + i) * args->axis.inner;
        if (args->per_slice && dtype_is_float(args->picked.dtype)) {
            float *row = array_from(args->table, table_row(args, o, i)).data;
            add_floats(row, array_from(args->picked, at), first, end);
            continue;
        }
        for (int64_t n = first; n < end; n++)
            add_element(args->table, table_row(args, o, args->per_slice ? i : at + n) + n,
                        args->picked, at + n);
    }
}

/* Threads own columns, not indices, so that repeated indices are added in one fixed order. */
KernelError KERNEL(scatter_add)(Stream stream, const IndexArgs *args) {
    (void)stream;
    KernelError error = check_indices(args);
    if (error || picked_count(args) == 0) return error;
    Axis axis = args->axis;
    int threads = cpu_threads_for(picked_count(args));
    int64_t width = round_up(divide_up(axis.inner, divide_up(threads, axis.outer)), 32);
    int64_t across = divide_up(axis.inner, width);
    CPU_FOR(threads, i, axis.outer * across,
            scatter_columns(args, i / across, i % across * width, width));
    return NULL;
}
