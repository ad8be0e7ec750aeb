/* From a tile of products to its scores. Scores are logarithms to base 2, as the device has an
 * instruction for 2^x. */
#pragma once

#include "kernels/cuda/attention_tiles.cuh"

#define LOG2_E 1.44269504F

/* What a tiled kernel is compiled for. GENERAL takes any case: a bias, and a scale of 0 or less. */
enum Variant { PLAIN, DROPOUT, GENERAL };

template <Variant VARIANT> DEVICE bool drops(const AttentionArgs &args) {
    return VARIANT == DROPOUT || (VARIANT == GENERAL && args.dropout.p > 0);
}

/* What `mask_and_bias` leaves to be multiplied in, which then costs no instruction. */
template <Variant VARIANT> DEVICE float score_factor(const AttentionArgs &args) {
    return VARIANT == GENERAL ? 1 : args.scale * LOG2_E;
}

/* The columns that one row of scores sees, and where the bias of its column 0 lies. */
struct Sight {
    int first, end, bias_at;
};

DEVICE Sight sight_between(int first, int end, int columns, int64_t bias_at) {
    first = first > 0 ? first : 0;
    end = end < columns ? end : columns;
    return {first, end > first ? end : first, (int)bias_at};
}

DEVICE Sight sight_of_query(const AttentionArgs &args, const Sequence &sequence, int query) {
    int position = query + sequence.keys - sequence.queries;
    return sight_between(position - reach_behind(args), position + reach_ahead(args) + 1,
                         query < sequence.queries ? sequence.keys : 0,
                         args.keys.longest - 1 - position);
}

DEVICE Sight sight_of_key(const AttentionArgs &args, const Sequence &sequence, int key) {
    int level = key - (sequence.keys - sequence.queries); /* the query at the key's position */
    return sight_between(level - reach_ahead(args), level + reach_behind(args) + 1,
                         key < sequence.keys ? sequence.queries : 0, args.keys.longest - 1 + level);
}

/* For a tile whose columns start at `column`. Without a bias, one that is seen whole is left as it
 * is. The rows are keys if TRANSPOSED, and otherwise queries. */
template <Variant VARIANT, bool TRANSPOSED, int COLS>
DEVICE void mask_and_bias(const AttentionArgs &args, int head, const Sight (&rows)[2], int column,
                          Sums<COLS> &scores) {
    bool whole = column >= rows[0].first && column >= rows[1].first &&
                 column + COLS <= rows[0].end && column + COLS <= rows[1].end;
    if (VARIANT != GENERAL && whole) return;
    const float *bias = args.bias ? args.bias + head * bias_count(args) : nullptr;
    EACH_VALUE(j, i, COLS) {
        const Sight &row = rows[i / 2];
        int own = column + col_of(0, 0), offset = j * 8 + i % 2; /* which is a constant */
        bool seen = offset >= row.first - own && offset < row.end - own;
        float &score = scores.at[j][i];
        if (VARIANT == GENERAL) score *= args.scale * LOG2_E;
        if (VARIANT == GENERAL && seen && bias)
            score += bias[row.bias_at + (TRANSPOSED ? -(own + offset) : own + offset)] * LOG2_E;
        if (!seen) score = -INFINITY;
    }
}
