/* The innermost loop of the matrix product: one tile of c, summed in registers. */
#include "kernels/cpu/matmul.h"

#define UNROLLED _Pragma("GCC unroll 8")
#if LANES == 16
#define DEPTHS_UNROLLED _Pragma("GCC unroll 2")
#else /* with half as many sums, the loop's own instructions weigh more */
#define DEPTHS_UNROLLED UNROLLED
#endif
#define EACH_SUM(statement)                                                                        \
    do {                                                                                           \
        UNROLLED for (int64_t i = 0; i < rows; i++) {                                              \
            UNROLLED for (int64_t j = 0; j < vectors; j++) statement;                              \
        }                                                                                          \
    } while (0)

INLINE void add_depth(Vec sums[TILE_ROWS][TILE_VECTORS], const float *const a[], int64_t at,
                      const float *b, int64_t rows, int64_t vectors, bool paired) {
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            sums[i][j] = add_product(sums[i][j], a[i] + at, vec_load(b + j * LANES), paired);
        }
    }
}

/* Sums rows x vectors of the tile, from (row, col) on. Only a single vector may be partial. */
INLINE void multiply(const Tile *tile, int64_t row, int64_t rows, int64_t col, int64_t vectors,
                     bool paired) {
    Vec sums[TILE_ROWS][TILE_VECTORS];
    const float *a[TILE_ROWS];
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        a[i] = tile->a + (row + i) * tile->a_row_stride;
        UNROLLED for (int64_t j = 0; j < vectors; j++) sums[i][j] = vec_splat(0);
    }

    const float *b = tile->b + col;
    int64_t step = TURNS_STRIPS ? 1 : tile->a_depth_stride;
    int64_t at = 0;
    int64_t left = tile->depth;
    for (int64_t i = 0; rows == TILE_ROWS && vectors > 1 && i < tile->wanted_count; i++) {
        const Wanted wanted = tile->wanted[i];
        int64_t count = min64(wanted.count, left / 2);
        for (const int64_t *offset = wanted.offsets; offset < wanted.offsets + count; offset++) {
            CPU_FETCH((uintptr_t)wanted.base + *offset);
            add_depth(sums, a, at, b, rows, vectors, paired);
            add_depth(sums, a, at + step, b + TILE_COLS, rows, vectors, paired);
            b += (int64_t)2 * TILE_COLS, at += 2 * step;
        }
        left -= 2 * count;
    }
    DEPTHS_UNROLLED for (; left > 0; left--, b += TILE_COLS, at += step)
        add_depth(sums, a, at, b, rows, vectors, paired);

    int64_t first = vectors > 1 ? 0 : col, end = vectors > 1 ? INT64_MAX : tile->cols;
    const float *add = tile->add;
    if (tile->alpha != 1) EACH_SUM(sums[i][j] *= tile->alpha);
    if (add)
        EACH_SUM(sums[i][j] += vec_read(add + (row + i) * tile->add_stride, DTYPE_F32,
                                        first + j * LANES, end, 0));
    void *out = tile->out;
    int64_t stride = tile->out_stride;
    if (tile->narrow)
        EACH_SUM(vec_write((uint16_t *)out + (row + i) * stride, DTYPE_BF16, first + j * LANES, end,
                           sums[i][j]));
    else
        EACH_SUM(vec_write((float *)out + (row + i) * stride, DTYPE_F32, first + j * LANES, end,
                           sums[i][j]));
}

INLINE void multiply_rows(const Tile *tile, int64_t row, int64_t rows, bool paired) {
    if (tile->cols == TILE_COLS) {
        multiply(tile, row, rows, 0, TILE_VECTORS, paired);
        return;
    }
    for (int64_t col = 0; col < tile->cols; col += LANES)
        multiply(tile, row, rows, col, 1, paired);
}

INLINE void multiply_tile(const Tile *tile, bool paired) {
    if (tile->rows == TILE_ROWS) {
        multiply_rows(tile, 0, TILE_ROWS, paired);
        return;
    }
    if (tile->rows & 4) multiply_rows(tile, 0, 4, paired);
    if (tile->rows & 2) multiply_rows(tile, 0, 2, paired);
    if (tile->rows & 1) multiply_rows(tile, tile->rows - 1, 1, paired);
}

void KERNEL(matmul_tile)(const Tile *tile) {
    if (HAS_PAIRS && tile->paired)
        multiply_tile(tile, true);
    else
        multiply_tile(tile, false);
}
