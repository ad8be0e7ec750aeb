/* The matrix product of a few rows, as in decoding. Reading b takes longer than the arithmetic, so
 * b is read once, in the order in which it lies, and never packed. */
#include "kernels/cpu/matmul.h"

#define UNROLLED _Pragma("GCC unroll 8")

enum {
    CHUNK_COLS = 4096, /* whose sums are kept at once */
    SUMS_STRIDE = CHUNK_COLS + 16,
    ROWS_OF_B = 6, /* read side by side */
    COLS_OF_B = 6,
    TWO_VECTORS = 2 * LANES,
    AHEAD = 768, /* bytes */
};

/* Rows of a, widened and padded with zeros to whole vectors. */
typedef struct {
    const float *data;
    int64_t count, stride;
} Rows;

INLINE int64_t per_cache_line(DType dtype) {
    return CACHE_LINE / dtype_size(dtype);
}

/* Runs of b that are read side by side: `count` of them, `apart` from `first` on. Each is followed
 * by its neighbour in memory, and they are far apart, as the processor's own prefetcher needs. */
typedef struct {
    int64_t first, count, apart;
} Runs;

#define EACH_RUN(i, runs) UNROLLED for (int64_t i = 0; i < (runs).count; i++)

/* What to fetch while a byte of a run is read: a later one, in that run or its neighbour. */
INLINE int64_t byte_ahead(int64_t byte, int64_t length, int64_t stride) {
    byte += min64(AHEAD, length);
    return byte < length ? byte : byte - length + stride;
}

/* A vector of a run from `at` on, in the run's whole cache lines. Of bf16, one vector has the even
 * elements of two and the next has the odd ones, since those widen in one instruction. */
INLINE Vec read_in_line(const void *run, DType dtype, int64_t at, int64_t vector) {
    if (dtype == DTYPE_F32) return vec_load((const float *)run + at + vector * LANES);
    VecBits pairs;
    memcpy(&pairs, (const uint16_t *)run + at + vector / 2 * TWO_VECTORS, sizeof pairs);
    return (Vec)(vector % 2 ? pairs & 0xffff0000U : pairs << 16);
}

/* Puts floats into the order in which read_in_line gives bf16, or back. */
INLINE void reorder(float *floats, int64_t count, bool back) {
    for (int64_t at = 0; at < count - count % per_cache_line(DTYPE_BF16); at += TWO_VECTORS) {
        float old[TWO_VECTORS];
        memcpy(old, floats + at, sizeof old);
        for (int64_t i = 0; i < LANES; i++) {
            floats[at + (back ? 2 * i : i)] = old[back ? i : 2 * i];
            floats[at + (back ? 2 * i + 1 : LANES + i)] = old[back ? LANES + i : 2 * i + 1];
        }
    }
}

INLINE void add_weights(Rows a, Runs depths, const Vec weights[ROWS_OF_B], float *sums) {
    for (int64_t i = 0; i < a.count; i++) {
        Vec sum = vec_load(sums + i * SUMS_STRIDE);
        EACH_RUN(d, depths)
        sum += a.data[i * a.stride + depths.first + d * depths.apart] * weights[d];
        vec_store(sums + i * SUMS_STRIDE, sum);
    }
}

/* sums += a[:, depths] b[depths, :], for b's rows of adjacent elements. */
INLINE void add_rows(Rows a, Factor b, DType dtype, Runs depths, float *restrict sums) {
    int64_t col = 0, step = per_cache_line(dtype), size = dtype_size(dtype);
    const char *runs[ROWS_OF_B];
    Vec weights[ROWS_OF_B];
    EACH_RUN(d, depths)
    runs[d] = element_at(b.data, dtype, (depths.first + d * depths.apart) * b.depth_stride);
    for (; col + step <= b.lines; col += step) {
        int64_t later = byte_ahead(col * size, b.lines * size, b.depth_stride * size);
        EACH_RUN(d, depths) CPU_FETCH(runs[d] + later);
        UNROLLED for (int64_t vector = 0; vector < step / LANES; vector++) {
            EACH_RUN(d, depths) weights[d] = read_in_line(runs[d], dtype, col, vector);
            add_weights(a, depths, weights, sums + col + vector * LANES);
        }
    }
    for (; col < b.lines; col += LANES) {
        EACH_RUN(d, depths) weights[d] = vec_read(runs[d], dtype, col, b.lines, 0);
        add_weights(a, depths, weights, sums + col);
    }
}

INLINE void dot_weights(Rows a, int64_t d, Vec weights, Vec dots[2]) {
    UNROLLED for (int64_t i = 0; i < a.count; i++) dots[i] +=
        vec_load(a.data + i * a.stride + d) * weights;
}

/* sums[:, cols] = a b[:, cols], for one or two rows of a, and b's columns of adjacent elements. */
INLINE void dot_columns(Rows a, Factor b, DType dtype, Runs cols, float *sums) {
    int64_t d = 0, step = per_cache_line(dtype), size = dtype_size(dtype);
    const char *runs[COLS_OF_B];
    Vec dots[COLS_OF_B][2] = {0};
    EACH_RUN(j, cols)
    runs[j] = element_at(b.data, dtype, (cols.first + j * cols.apart) * b.line_stride);
    for (; d + step <= b.depth; d += step) {
        int64_t later = byte_ahead(d * size, b.depth * size, b.line_stride * size);
        EACH_RUN(j, cols) CPU_FETCH(runs[j] + later);
        UNROLLED for (int64_t vector = 0; vector < step / LANES; vector++) {
            EACH_RUN(j, cols)
            dot_weights(a, d + vector * LANES, read_in_line(runs[j], dtype, d, vector), dots[j]);
        }
    }
    for (; d < b.depth; d += LANES)
        EACH_RUN(j, cols) dot_weights(a, d, vec_read(runs[j], dtype, d, b.depth, 0), dots[j]);
    UNROLLED for (int64_t i = 0; i < a.count; i++) {
        EACH_RUN(j, cols) sums[i * SUMS_STRIDE + cols.first + j * cols.apart] = vec_sum(dots[j][i]);
    }
}

INLINE void dot_all_rows(Rows a, Factor b, DType dtype, Runs cols, float *sums) {
    int64_t row = 0;
    for (; row + 2 <= a.count; row += 2)
        dot_columns((Rows){a.data + row * a.stride, 2, a.stride}, b, dtype, cols,
                    sums + row * SUMS_STRIDE);
    if (row < a.count)
        dot_columns((Rows){a.data + row * a.stride, 1, a.stride}, b, dtype, cols,
                    sums + row * SUMS_STRIDE);
}

INLINE void sum_chunk(Rows a, Factor b, DType dtype, float *sums) {
    if (b.depth_stride == 1) {
        int64_t apart = b.lines / COLS_OF_B;
        for (int64_t at = 0; at < apart; at++)
            dot_all_rows(a, b, dtype, (Runs){at, COLS_OF_B, apart}, sums);
        for (int64_t at = apart * COLS_OF_B; at < b.lines; at++)
            dot_all_rows(a, b, dtype, (Runs){at, 1, 0}, sums);
    } else {
        int64_t apart = b.depth / ROWS_OF_B;
        for (int64_t at = 0; at < apart; at++)
            add_rows(a, b, dtype, (Runs){at, ROWS_OF_B, apart}, sums);
        for (int64_t at = apart * ROWS_OF_B; at < b.depth; at++)
            add_rows(a, b, dtype, (Runs){at, 1, 0}, sums);
    }
}

static Rows widen_rows(const Factor *a, float *to) {
    Rows rows = {.data = to, .count = a->lines, .stride = round_up(a->depth, LANES)};
    if (a->depth_stride == 1) {
        KERNEL(pack_lines)(a, to, rows.stride);
        return rows;
    }
    for (int64_t i = 0; i < a->lines; i++)
        for (int64_t d = 0; d < rows.stride; d++)
            to[i * rows.stride + d] =
                d < a->depth ? load_as(a->data, a->dtype, i + d * a->depth_stride) : 0;
    return rows;
}

static int64_t scratch_size(const Product *product) {
    return product->c.rows * (SUMS_STRIDE + round_up(product->a.depth, LANES));
}

static void multiply(const Product *product, float *scratch) {
    float *sums = scratch, *rows = scratch + product->c.rows * SUMS_STRIDE;
    bool narrow = product->b.dtype == DTYPE_BF16, dots = product->b.depth_stride == 1;
    Rows a = widen_rows(&product->a, rows);
    for (int64_t i = 0; narrow && dots && i < a.count; i++)
        reorder(rows + i * a.stride, product->a.depth, false);
    for (int64_t col = 0; col < product->c.cols; col += CHUNK_COLS) {
        Product chunk = product_part(product, 0, a.count, col, CHUNK_COLS);
        int64_t width = round_up(chunk.c.cols, LANES);
        for (int64_t i = 0; i < a.count; i++)
            memset(sums + i * SUMS_STRIDE, 0, width * sizeof(float));
        if (!narrow)
            sum_chunk(a, chunk.b, DTYPE_F32, sums);
        else if (a.count == 1) /* a constant, since widening leaves few instructions to spare */
            sum_chunk((Rows){a.data, 1, a.stride}, chunk.b, DTYPE_BF16, sums);
        else
            sum_chunk(a, chunk.b, DTYPE_BF16, sums);
        for (int64_t i = 0; narrow && !dots && i < a.count; i++)
            reorder(sums + i * SUMS_STRIDE, chunk.c.cols, true);
        for (int64_t i = 0; i < a.count; i++)
            for (int64_t j = 0; j < width; j++)
                sums[i * SUMS_STRIDE + j] *= chunk.alpha;
        KERNEL(matmul_finish)(&chunk, sums, SUMS_STRIDE);
    }
}

const Method KERNEL(matmul_streamed) = {scratch_size, multiply};
