/* The innermost loop of the matrix product: one tile of c, summed in registers. */
#include "kernels/cpu/matmul.h"

#define UNROLLED _Pragma("GCC unroll 8")

INLINE Vec add_product(Vec sum, const float *a, Vec b, bool paired) {
    float word = 0;
    memcpy(&word, a, sizeof word);
#ifdef __AVX512BF16__
    if (paired) return _mm512_dpbf16_ps(sum, (__m512bh)vec_splat(word), (__m512bh)b);
#endif
    (void)paired;
    return sum + word * b;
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
    int64_t step = tile->a_depth_stride;
    int64_t at = 0;
#pragma GCC unroll 4
    for (int64_t left = tile->depth; left > 0; left--, b += TILE_COLS, at += step) {
        UNROLLED for (int64_t i = 0; i < rows; i++) {
            UNROLLED for (int64_t j = 0; j < vectors; j++) {
                sums[i][j] = add_product(sums[i][j], a[i] + at, vec_load(b + j * LANES), paired);
            }
        }
    }

    const Tile to = *tile; /* a copy, which the stores cannot alias */
    int64_t end = vectors > 1 ? INT64_MAX : to.cols;
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            int64_t from = (vectors > 1 ? 0 : col) + j * LANES;
            Vec add = to.add ? vec_read(to.add + (row + i) * to.add_stride, DTYPE_F32, from, end, 0)
                             : vec_splat(0);
            vec_write(to.out + (row + i) * to.out_stride, DTYPE_F32, from, end,
                      to.alpha * sums[i][j] + add);
        }
    }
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
