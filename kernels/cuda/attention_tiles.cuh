/* Tiles of bf16 in shared memory, and a warp's products of them on tensor cores.
 *
 * A warp holds 16 rows of a result. Of each 8 columns, a lane has four values: value i is in row
 * lane / 4 + 8 (i / 2) and column 2 (lane % 4) + i % 2. */
#pragma once

#include "kernels/cuda/attention.cuh"

enum { TILE_THREADS = 128, OWN_ROWS = 64 }; /* a block's four warps, and their rows */

/* The padding keeps the eight rows of a matrix in different banks. */
template <int SIZE, int ROWS> struct alignas(16) Tile { uint16_t at[ROWS][SIZE + 8]; };

template <int COLS> struct Sums { float at[COLS / 8][4]; };

#define EACH_VALUE(j, i, cols)                                                                     \
    UNROLLED for (int j = 0; j < (cols) / 8; j++) UNROLLED for (int i = 0; i < 4; i++)

/* Within the block's rows. */
DEVICE int row_of(int i) {
    return threadIdx.x / WARP * 16 + lane_id() / 4 + i / 2 * 8;
}

DEVICE int col_of(int j, int i) {
    return j * 8 + lane_id() % 4 * 2 + i % 2;
}

/* A head's columns in one sequence's rows, from where this thread's copies start. */
struct Source {
    const uint16_t *data;
    int64_t stride;
    int rows;
};

template <int SIZE> DEVICE Source source_of(const Matrix &matrix, int head, int start, int rows) {
    int row = threadIdx.x / (SIZE / 8), col = threadIdx.x % (SIZE / 8) * 8;
    return {(const uint16_t *)matrix.data + ((int64_t)start + row) * matrix.stride +
                (int64_t)head * SIZE + col,
            matrix.stride, rows - row};
}

/* Starts to copy the rows from `first` on. Those past the sequence's end become zeros. */
template <int SIZE, int ROWS>
DEVICE void fetch(Tile<SIZE, ROWS> &tile, const Source &source, int first) {
    constexpr int ROWS_A_STEP = TILE_THREADS / (SIZE / 8);
    const uint16_t *from = source.data + first * source.stride;
    UNROLLED for (int row = 0; row < ROWS; row += ROWS_A_STEP) {
        copy_async(&tile.at[row + threadIdx.x / (SIZE / 8)][threadIdx.x % (SIZE / 8) * 8], from,
                   row < source.rows - first);
        from += ROWS_A_STEP * source.stride;
    }
}

/* The warp's rows of `own`, times the transpose of `other`. */
template <int SIZE, int ROWS>
DEVICE Sums<ROWS> products(const Tile<SIZE, OWN_ROWS> &own, const Tile<SIZE, ROWS> &other) {
    Sums<ROWS> sums = {};
    int lane = lane_id();
    UNROLLED for (int d = 0; d < SIZE; d += 16) {
        uint32_t a[4], b[4];
        load_matrices<false>(a, &own.at[threadIdx.x / WARP * 16 + lane % 16][d + lane / 16 * 8]);
        UNROLLED for (int j = 0; j < ROWS / 8; j += 2) {
            load_matrices<false>(b,
                                 &other.at[j * 8 + lane % 8 + lane / 16 * 8][d + lane / 8 % 2 * 8]);
            multiply_add(sums.at[j], a, b[0], b[1]);
            multiply_add(sums.at[j + 1], a, b[2], b[3]);
        }
    }
    return sums;
}

/* sums += weights other. Two groups of a result's columns lie as one factor must. */
template <int SIZE, int ROWS>
DEVICE void add_weighted(Sums<SIZE> &sums, const Sums<ROWS> &weights,
                         const Tile<SIZE, ROWS> &other) {
    int lane = lane_id();
    UNROLLED for (int k = 0; k < ROWS / 8; k += 2) {
        uint32_t a[4], b[4];
        UNROLLED for (int i = 0; i < 4; i++) a[i] =
            pack_bf16(weights.at[k + i / 2][i % 2 * 2], weights.at[k + i / 2][i % 2 * 2 + 1]);
        UNROLLED for (int j = 0; j < SIZE / 8; j += 2) {
            load_matrices<true>(b, &other.at[k * 8 + lane % 16][j * 8 + lane / 16 * 8]);
            multiply_add(sums.at[j], a, b[0], b[1]);
            multiply_add(sums.at[j + 1], a, b[2], b[3]);
        }
    }
}

/* Writes the block's rows from `first` on, up to `end`, with a factor for each of a lane's two. */
template <int SIZE>
DEVICE void store(const Sums<SIZE> &sums, float upper, float lower, const Matrix &matrix, int head,
                  int64_t first, int64_t end) {
    UNROLLED for (int i = 0; i < 4; i += 2) {
        if (first + row_of(i) >= end) continue;
        uint16_t *row = (uint16_t *)matrix.data + (first + row_of(i)) * matrix.stride + head * SIZE;
        float factor = i == 0 ? upper : lower;
        UNROLLED for (int j = 0; j < SIZE / 8; j++) * (uint32_t *)(row + col_of(j, 0)) =
            pack_bf16(sums.at[j][i] * factor, sums.at[j][i + 1] * factor);
    }
}
