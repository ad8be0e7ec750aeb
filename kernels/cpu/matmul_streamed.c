/* The matrix product of a few rows, as in decoding. Reading b takes longer than the arithmetic, so
 * b is read once, in the order in which it lies, and never packed. */
#include "kernels/cpu/matmul.h"

#define UNROLLED _Pragma("GCC unroll 8")

enum {
    CHUNK_COLS = 4096, /* whose sums are kept at once */
    SUMS_STRIDE = CHUNK_COLS + 16,
    ROWS_OF_B = 8, /* read side by side */
    COLS_OF_B = 4,
};

/* Rows of a, widened and padded with zeros to whole vectors. */
typedef struct {
    const float *data;
    int64_t count, stride;
} Rows;

INLINE int64_t per_cache_line(DType dtype) {
    return CACHE_LINE / dtype_size(dtype);
}

/* While `count` runs are read at `start`, asks for the same cache line of the next `count`. */
INLINE void fetch_later(const char *start, int64_t count, int64_t stride) {
    UNROLLED for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(start + (count + i) * stride);
    }
}

/* A vector of columns from `col` on, and none from `end` on. */
INLINE void add_vector(Rows a, Factor b, DType dtype, int64_t first, int64_t count, int64_t col,
                       int64_t end, float *sums) {
    Vec weights[ROWS_OF_B];
    UNROLLED for (int64_t d = 0; d < count; d++) {
        weights[d] =
            vec_read(element_at(b.data, dtype, (first + d) * b.depth_stride), dtype, col, end, 0);
    }
    for (int64_t i = 0; i < a.count; i++) {
        Vec sum = vec_load(sums + i * SUMS_STRIDE + col);
        UNROLLED for (int64_t d = 0; d < count; d++) {
            sum += a.data[i * a.stride + first + d] * weights[d];
        }
        vec_store(sums + i * SUMS_STRIDE + col, sum);
    }
}

/* sums += a[:, first : first + count] b[first : first + count, :], for b's rows of adjacent
 * elements. */
INLINE void add_rows(Rows a, Factor b, DType dtype, int64_t first, int64_t count, float *sums) {
    int64_t col = 0, step = per_cache_line(dtype);
    for (; col + step <= b.lines; col += step) {
        fetch_later(element_at(b.data, dtype, first * b.depth_stride + col), count,
                    b.depth_stride * dtype_size(dtype));
        UNROLLED for (int64_t at = 0; at < step; at += LANES) {
            add_vector(a, b, dtype, first, count, col + at, INT64_MAX, sums);
        }
    }
    for (; col < b.lines; col += LANES)
        add_vector(a, b, dtype, first, count, col, b.lines, sums);
}

/* A vector of depths from `d` on, and none from `end` on. */
INLINE void dot_vector(Rows a, int64_t row, int64_t rows, Factor b, DType dtype, int64_t col,
                       int64_t cols, int64_t d, int64_t end, Vec dots[2][COLS_OF_B]) {
    UNROLLED for (int64_t j = 0; j < cols; j++) {
        Vec weights =
            vec_read(element_at(b.data, dtype, (col + j) * b.line_stride), dtype, d, end, 0);
        UNROLLED for (int64_t i = 0; i < rows; i++) {
            dots[i][j] += vec_load(a.data + (row + i) * a.stride + d) * weights;
        }
    }
}

/* sums[rows, cols] = a b from (row, col) on, for b's columns of adjacent elements. */
INLINE void dot_columns(Rows a, int64_t row, int64_t rows, Factor b, DType dtype, int64_t col,
                        int64_t cols, float *sums) {
    Vec dots[2][COLS_OF_B] = {0};
    int64_t d = 0, step = per_cache_line(dtype);
    for (; d + step <= b.depth; d += step) {
        fetch_later(element_at(b.data, dtype, col * b.line_stride + d), cols,
                    b.line_stride * dtype_size(dtype));
        UNROLLED for (int64_t at = 0; at < step; at += LANES) {
            dot_vector(a, row, rows, b, dtype, col, cols, d + at, INT64_MAX, dots);
        }
    }
    for (; d < b.depth; d += LANES)
        dot_vector(a, row, rows, b, dtype, col, cols, d, b.depth, dots);
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        UNROLLED for (int64_t j = 0; j < cols; j++) {
            sums[(row + i) * SUMS_STRIDE + col + j] = vec_sum(dots[i][j]);
        }
    }
}

INLINE void dot_all_rows(Rows a, Factor b, DType dtype, int64_t col, int64_t cols, float *sums) {
    for (int64_t row = 0; row + 2 <= a.count; row += 2)
        dot_columns(a, row, 2, b, dtype, col, cols, sums);
    if (a.count % 2) dot_columns(a, a.count - 1, 1, b, dtype, col, cols, sums);
}

INLINE void sum_chunk(Rows a, Factor b, DType dtype, float *sums) {
    int64_t at = 0;
    if (b.depth_stride == 1) {
        for (; at + COLS_OF_B <= b.lines; at += COLS_OF_B)
            dot_all_rows(a, b, dtype, at, COLS_OF_B, sums);
        for (; at < b.lines; at++)
            dot_all_rows(a, b, dtype, at, 1, sums);
    } else {
        for (; at + ROWS_OF_B <= b.depth; at += ROWS_OF_B)
            add_rows(a, b, dtype, at, ROWS_OF_B, sums);
        for (; at < b.depth; at++)
            add_rows(a, b, dtype, at, 1, sums);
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
