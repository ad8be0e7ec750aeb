/* Dropout masks on vectors. */
#ifndef LUATRAIN_KERNELS_CPU_DROPOUT_H
#define LUATRAIN_KERNELS_CPU_DROPOUT_H

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"
#include "kernels/random.h"

/* One row's share of a Dropout. */
typedef struct {
    uint32_t word0, word1, threshold;
    float growth;
} DropoutRow;

INLINE DropoutRow dropout_row(const Dropout *dropout, int64_t row, int64_t lane) {
    int64_t id = dropout->row_ids ? dropout->row_ids[row] : row;
    RandomBlock block = random_block(dropout->key, (uint64_t)id, (uint32_t)lane);
    return (DropoutRow){block.word[0], block.word[1], dropout_threshold(dropout->p),
                        1.0F / (1.0F - dropout->p)};
}

/* The factors, 0 or 1 / (1 - p), of the columns from `column` on. */
INLINE Vec dropout_factors(const DropoutRow *row, int64_t column) {
    VecBits bits = (VecBits)vec_lanes() + (uint32_t)column;
    DROPOUT_HASH(bits, row->word0, row->word1);
    return (Vec)((bits >= row->threshold) & (VecInt)vec_splat(row->growth));
}

/* One row of the dropout kernel. The norm calls it too, so both give the same bits. */
void KERNEL(dropout_row)(const DropoutArgs *given, int64_t row);

#endif
