/* Reductions and running sums. The order of each sum depends on the shape alone, and f32 partial
 * sums move into doubles before they grow long enough to lose digits. */
#include "kernels/cpu/elements.h"
#include "kernels/cpu/functions.h"
#include "kernels/cpu/kernels.h"

enum {
    ROW_BLOCK = 4096,  /* adjacent elements that are added up in f32 */
    COLUMN_BLOCK = 64, /* rows that are added up in f32 */
    COLUMN_TILE = 1024,
    ROWS_AT_ONCE = 4,
    BAND_ROWS = 128,
    MOST_BANDS = 32,
    WIDEST_BAND = 4096,
    PARTS = 64, /* of a long row, for threads to share */
    LONG_ROW = PARTS * ROW_BLOCK,
};

static int threads_for(Axis axis) {
    return cpu_threads_for(axis.outer * axis.length * axis.inner);
}

static void write_sum(const ReduceArgs *args, int64_t at, double sum) {
    float *out = args->out.data;
    out[at] = (float)(args->accumulate ? out[at] + sum : sum);
}

static double sum_range(Array x, int64_t first, int64_t end) {
    double total = 0;
    for (; first < end; first += ROW_BLOCK) {
        int64_t stop = min64(first + ROW_BLOCK, end);
        Vec even = {0}, odd = {0};
        for (int64_t i = first; i < stop; i += (int64_t)2 * LANES) {
            even += vec_read(x.data, x.dtype, i, stop, 0);
            odd += vec_read(x.data, x.dtype, i + LANES, stop, 0);
        }
        total += vec_sum(even + odd);
    }
    return total;
}

static double sum_long_row(Array row, int64_t length) {
    double sums[PARTS], total = 0;
    int64_t share = round_up(divide_up(length, PARTS), LANES);
#pragma omp parallel for schedule(static)
    for (int64_t part = 0; part < PARTS; part++)
        sums[part] = sum_range(row, part * share, min64((part + 1) * share, length));
    for (int part = 0; part < PARTS; part++)
        total += sums[part];
    return total;
}

static void sum_rows(const ReduceArgs *args) {
    Axis axis = args->axis;
    if (axis.length >= LONG_ROW) {
        for (int64_t o = 0; o < axis.outer; o++)
            write_sum(args, o, sum_long_row(array_from(args->x, o * axis.length), axis.length));
        return;
    }
    CPU_FOR(threads_for(axis), o, axis.outer,
            write_sum(args, o, sum_range(args->x, o * axis.length, (o + 1) * axis.length)));
}

INLINE void add_rows(float *sums, Array x, int64_t stride, int rows, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES) {
        Vec sum = vec_load(sums + i);
        for (int r = 0; r < rows; r++)
            sum += vec_read(element_at(x.data, x.dtype, r * stride), x.dtype, i, width, 0);
        vec_store(sums + i, sum);
    }
}

/* Adds up `length` rows of `width`, which lie `inner` apart. */
static void total_columns(Array x, int64_t length, int64_t inner, int64_t width, double *totals) {
    float sums[WIDEST_BAND];
    memset(totals, 0, width * sizeof *totals);
    for (int64_t row = 0; row < length;) {
        int64_t stop = min64(row + COLUMN_BLOCK, length);
        memset(sums, 0, round_up(width, LANES) * sizeof *sums);
        for (; row + ROWS_AT_ONCE <= stop; row += ROWS_AT_ONCE) {
            void *rows = array_from(x, row * inner).data;
            if (x.dtype == DTYPE_F32)
                add_rows(sums, (Array){rows, DTYPE_F32}, inner, ROWS_AT_ONCE, width);
            else
                add_rows(sums, (Array){rows, DTYPE_BF16}, inner, ROWS_AT_ONCE, width);
        }
        for (; row < stop; row++)
            add_rows(sums, array_from(x, row * inner), inner, 1, width);
        for (int64_t i = 0; i < width; i++)
            totals[i] += sums[i];
    }
}

static void sum_column_tile(const ReduceArgs *args, int64_t o, int64_t first, int64_t width) {
    int64_t length = args->axis.length, inner = args->axis.inner;
    double totals[COLUMN_TILE];
    total_columns(array_from(args->x, o * length * inner + first), length, inner, width, totals);
    for (int64_t i = 0; i < width; i++)
        write_sum(args, o * inner + first + i, totals[i]);
}

/* A bias's gradient. Threads take whole rows, which lie together, and may still be in their cache.
 */
static bool sum_bands(const ReduceArgs *args) {
    Axis axis = args->axis;
    int64_t bands = min64(MOST_BANDS, axis.length / BAND_ROWS), stride = round_up(axis.inner, 8);
    bool suits = axis.outer == 1 && axis.inner <= WIDEST_BAND && bands > 1;
    double *totals = suits ? cpu_scratch(bands * stride * sizeof *totals) : NULL;
    if (!totals) return false;
#pragma omp parallel for num_threads(threads_for(axis)) schedule(static)
    for (int64_t band = 0; band < bands; band++) {
        int64_t first = band * axis.length / bands, end = (band + 1) * axis.length / bands;
        total_columns(array_from(args->x, first * axis.inner), end - first, axis.inner, axis.inner,
                      totals + band * stride);
    }
    for (int64_t band = 1; band < bands; band++)
        for (int64_t i = 0; i < axis.inner; i++)
            totals[i] += totals[band * stride + i];
    for (int64_t i = 0; i < axis.inner; i++)
        write_sum(args, i, totals[i]);
    return true;
}

static void sum_columns(const ReduceArgs *args) {
    if (sum_bands(args)) return;
    Axis axis = args->axis;
    int threads = threads_for(axis);
    int64_t tiles = round_up(divide_up(axis.inner, COLUMN_TILE), divide_up(threads, axis.outer));
    int64_t width = round_up(divide_up(axis.inner, tiles), 32);
#pragma omp parallel for collapse(2) num_threads(threads) schedule(static)
    for (int64_t o = 0; o < axis.outer; o++)
        for (int64_t first = 0; first < axis.inner; first += width)
            sum_column_tile(args, o, first, min64(width, axis.inner - first));
}

static int64_t sum_integers(Array x, int64_t length, int64_t stride) {
    int64_t sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum = wrapping_add(sum, read_integer(x, i * stride));
    return sum;
}

INLINE bool any_lane(VecInt mask) {
    int32_t any = 0;
    for (int i = 0; i < LANES; i++)
        any |= mask[i];
    return any != 0;
}

/* The start of the first block of adjacent floats that holds the best of them. */
static int64_t best_block(Array x, int64_t length, bool least, int64_t block) {
    float sign = least ? -1.0F : 1.0F, best = -INFINITY;
    int64_t found = 0;
    for (int64_t first = 0; first < length; first += block) {
        Vec largest = vec_splat(-INFINITY);
        VecInt nan = {0};
        for (int64_t i = first; i < min64(first + block, length); i += LANES) {
            Vec value = sign * vec_read(x.data, x.dtype, i, length, sign * -INFINITY);
            largest = vec_max(value, largest);
            nan |= vec_is_nan(value);
        }
        if (any_lane(nan)) return first;
        if (vec_largest(largest) > best) {
            best = vec_largest(largest);
            found = first;
        }
    }
    return found;
}

static int64_t best_index(Array x, int64_t length, int64_t stride, bool least) {
    enum { BLOCK = 256 };
    int64_t best = 0;
    if (stride == 1 && length > BLOCK && dtype_is_float(x.dtype)) {
        best = best_block(x, length, least, BLOCK);
        length = min64(best + BLOCK, length);
    }
    for (int64_t i = best + 1; i < length; i++)
        if (element_beats(x, i * stride, best * stride, least)) best = i;
    return best;
}

/* Anything but a sum of floats, for element `at` of the output. */
static void reduce_line(const ReduceArgs *args, Array x, int64_t at) {
    int64_t length = args->axis.length, stride = args->axis.inner;
    ReduceOp op = args->op;
    if (op == REDUCE_SUM) {
        write_integer(args->out, at, sum_integers(x, length, stride));
        return;
    }
    int64_t best = best_index(x, length, stride, op == REDUCE_MIN || op == REDUCE_ARGMIN);
    if (op == REDUCE_ARGMAX || op == REDUCE_ARGMIN)
        write_integer(args->out, at, best + 1);
    else if (dtype_is_float(x.dtype))
        write_float(args->out, at, read_float(x, best * stride));
    else
        write_integer(args->out, at, read_integer(x, best * stride));
}

KernelError KERNEL(reduce)(Stream stream, const ReduceArgs *args) {
    (void)stream;
    Axis axis = args->axis;
    if (axis.outer == 0 || axis.inner == 0) return NULL;
    if (args->op == REDUCE_SUM && dtype_is_float(args->x.dtype)) {
        axis.inner == 1 ? sum_rows(args) : sum_columns(args);
        return NULL;
    }
#pragma omp parallel for collapse(2) num_threads(threads_for(axis)) schedule(static)
    for (int64_t o = 0; o < axis.outer; o++)
        for (int64_t n = 0; n < axis.inner; n++)
            reduce_line(args, array_from(args->x, o * axis.length * axis.inner + n),
                        o * axis.inner + n);
    return NULL;
}

static void cumsum_line(Array x, Array out, int64_t end, int64_t stride) {
    if (dtype_is_float(x.dtype)) {
        double sum = 0;
        for (int64_t i = 0; i < end; i += stride) {
            sum += read_float(x, i);
            write_float(out, i, (float)sum);
        }
        return;
    }
    for (int64_t i = 0, sum = 0; i < end; i += stride) {
        sum = wrapping_add(sum, read_integer(x, i));
        write_integer(out, i, sum);
    }
}

KernelError KERNEL(cumsum)(Stream stream, const CumsumArgs *args) {
    (void)stream;
    Axis axis = args->axis;
    int64_t slab = axis.length * axis.inner;
    if (slab == 0) return NULL;
#pragma omp parallel for collapse(2) num_threads(threads_for(axis)) schedule(static)
    for (int64_t o = 0; o < axis.outer; o++)
        for (int64_t n = 0; n < axis.inner; n++)
            cumsum_line(array_from(args->x, o * slab + n), array_from(args->out, o * slab + n),
                        slab, axis.inner);
    return NULL;
}
