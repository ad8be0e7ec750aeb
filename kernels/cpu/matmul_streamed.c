/* The matrix product of a few rows, as in decoding. Reading b takes longer than the arithmetic, so
 * b is read once, in the order in which it lies, and never packed. */
#include "kernels/cpu/matmul.h"

#define UNROLLED _Pragma("GCC unroll 8")

enum {
    CHUNK_COLS = 4096, /* whose sums are kept at once */
    SUMS_STRIDE = CHUNK_COLS + 16,
    ROWS_OF_B = 8, /* read side by side */
    COLS_OF_B = 4,
    AHEAD = 512, /* bytes */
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

/* Asks for what follows a byte of each run, in that run or the next. */
INLINE void fetch_later(Runs runs, const char *data, int64_t byte, int64_t length, int64_t stride) {
    byte += min64(AHEAD, length);
    if (byte >= length) byte += stride - length;
    UNROLLED for (int64_t i = 0; i < runs.count; i++) {
        __builtin_prefetch(data + (runs.first + i * runs.apart) * stride + byte);
    }
}

/* A vector of columns from `col` on, and none from `end` on. */
INLINE void add_vector(Rows a, Factor b, DType dtype, Runs depths, int64_t col, int64_t end,
                       float *sums) {
    Vec weights[ROWS_OF_B];
    UNROLLED for (int64_t d = 0; d < depths.count; d++) {
        int64_t depth = depths.first + d * depths.apart;
        weights[d] =
            vec_read(element_at(b.data, dtype, depth * b.depth_stride), dtype, col, end, 0);
    }
    for (int64_t i = 0; i < a.count; i++) {
        Vec sum = vec_load(sums + i * SUMS_STRIDE + col);
        UNROLLED for (int64_t d = 0; d < depths.count; d++) {
            sum += a.data[i * a.stride + depths.first + d * depths.apart] * weights[d];
        }
        vec_store(sums + i * SUMS_STRIDE + col, sum);
    }
}

/* sums += a[:, depths] b[depths, :], for b's rows of adjacent elements. */
INLINE void add_rows(Rows a, Factor b, DType dtype, Runs depths, float *sums) {
    int64_t col = 0, step = per_cache_line(dtype), size = dtype_size(dtype);
    for (; col + step <= b.lines; col += step) {
        fetch_later(depths, b.data, col * size, b.lines * size, b.depth_stride * size);
        UNROLLED for (int64_t at = 0; at < step; at += LANES) {
            add_vector(a, b, dtype, depths, col + at, INT64_MAX, sums);
        }
    }
    for (; col < b.lines; col += LANES)
        add_vector(a, b, dtype, depths, col, b.lines, sums);
}

/* A vector of depths from `d` on, and none from `end` on. */
INLINE void dot_vector(Rows a, int64_t row, int64_t rows, Factor b, DType dtype, Runs cols,
                       int64_t d, int64_t end, Vec dots[2][COLS_OF_B]) {
    UNROLLED for (int64_t j = 0; j < cols.count; j++) {
        int64_t col = cols.first + j * cols.apart;
        Vec weights = vec_read(element_at(b.data, dtype, col * b.line_stride), dtype, d, end, 0);
        UNROLLED for (int64_t i = 0; i < rows; i++) {
            dots[i][j] += vec_load(a.data + (row + i) * a.stride + d) * weights;
        }
    }
}

/* sums[rows, cols] = a b from `row` on, for b's columns of adjacent elements. */
INLINE void dot_columns(Rows a, int64_t row, int64_t rows, Factor b, DType dtype, Runs cols,
                        float *sums) {
    Vec dots[2][COLS_OF_B] = {0};
    int64_t d = 0, step = per_cache_line(dtype), size = dtype_size(dtype);
    for (; d + step <= b.depth; d += step) {
        fetch_later(cols, b.data, d * size, b.depth * size, b.line_stride * size);
        UNROLLED for (int64_t at = 0; at < step; at += LANES) {
            dot_vector(a, row, rows, b, dtype, cols, d + at, INT64_MAX, dots);
        }
    }
    for (; d < b.depth; d += LANES)
        dot_vector(a, row, rows, b, dtype, cols, d, b.depth, dots);
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        UNROLLED for (int64_t j = 0; j < cols.count; j++) {
            sums[(row + i) * SUMS_STRIDE + cols.first + j * cols.apart] = vec_sum(dots[i][j]);
        }
    }
}

INLINE void dot_all_rows(Rows a, Factor b, DType dtype, Runs cols, float *sums) {
    for (int64_t row = 0; row + 2 <= a.count; row += 2)
        dot_columns(a, row, 2, b, dtype, cols, sums);
    if (a.count % 2) dot_columns(a, a.count - 1, 1, b, dtype, cols, sums);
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
    float *sums = scratch;
    Rows a = widen_rows(&product->a, scratch + product->c.rows * SUMS_STRIDE);
    for (int64_t col = 0; col < product->c.cols; col += CHUNK_COLS) {
        Product chunk = product_part(product, 0, a.count, col, CHUNK_COLS);
        int64_t width = round_up(chunk.c.cols, LANES);
        for (int64_t i = 0; i < a.count; i++)
            memset(sums + i * SUMS_STRIDE, 0, width * sizeof(float));
        if (chunk.b.dtype == DTYPE_F32)
            sum_chunk(a, chunk.b, DTYPE_F32, sums);
        else if (a.count == 1) /* a constant, since widening leaves few instructions to spare */
            sum_chunk((Rows){a.data, 1, a.stride}, chunk.b, DTYPE_BF16, sums);
        else
            sum_chunk(a, chunk.b, DTYPE_BF16, sums);
        for (int64_t i = 0; i < a.count; i++)
            for (int64_t j = 0; j < width; j++)
                sums[i * SUMS_STRIDE + j] *= chunk.alpha;
        KERNEL(matmul_finish)(&chunk, sums, SUMS_STRIDE);
    }
}

const Method KERNEL(matmul_streamed) = {scratch_size, multiply};
