/* How tiled attention is shared among blocks. A block owns 64 rows of one head, and the next tile
 * of the other side is copied in while it works on this one. */
#pragma once

#include "kernels/cuda/attention_scores.cuh"

struct Work {
    Sequence sequence;
    int head, first;
};

/* Under a causal mask the last queries and the first keys take longest, so those start first. */
template <bool KEYS> DEVICE Work work_at(const AttentionArgs &args, int64_t item, int64_t tiles) {
    int64_t heads = KEYS ? args.kv_heads : args.heads, tile = item % tiles;
    return {sequence_at(args, item / tiles / heads), (int)(item / tiles % heads),
            (int)(KEYS ? tile : tiles - 1 - tile) * OWN_ROWS};
}

template <int SIZE>
DEVICE Source query_source(const Matrix &matrix, int head, const Sequence &sequence) {
    return source_of<SIZE>(matrix, head, sequence.query_start, sequence.queries);
}

template <int SIZE>
DEVICE Source key_source(const Matrix &matrix, int head, const Sequence &sequence) {
    return source_of<SIZE>(matrix, head, sequence.key_start, sequence.keys);
}

/* Calls visit(first key, its keys, its values) for each tile that the block's queries see. */
template <int SIZE, int STEP, class Visit>
DEVICE void each_key_tile(const AttentionArgs &args, const Work &work,
                          Tile<SIZE, STEP> (&tiles)[2][2], Visit visit) {
    const Sequence &sequence = work.sequence;
    int head = work.head / (int)(args.heads / args.kv_heads),
        position = work.first + sequence.keys - sequence.queries;
    int first = (int)greatest(0, position - reach_behind(args));
    int end = (int)least(sequence.keys, position + OWN_ROWS + reach_ahead(args));
    Source keys = key_source<SIZE>(args.k, head, sequence),
           values = key_source<SIZE>(args.v, head, sequence);
    auto fetch_both = [&](int key, int turn) {
        if (key >= end) return;
        fetch(tiles[turn][0], keys, key);
        fetch(tiles[turn][1], values, key);
    };
    fetch_both(first, 0);
    ROLLED for (int key = first, turn = 0; key < end; key += STEP, turn ^= 1) {
        await_copies();
        __syncthreads(); /* this tile is in, and all are done with the one before */
        fetch_both(key + STEP, turn ^ 1);
        visit(key, tiles[turn][0], tiles[turn][1]);
    }
    await_copies();
    __syncthreads();
}

template <Variant VARIANT>
DEVICE Mask query_mask(const AttentionArgs &args, const Work &work, int query) {
    if (!drops<VARIANT>(args) || query >= work.sequence.queries) return {};
    return mask_of(args.dropout, work.sequence.query_start + query, work.head);
}

inline bool are_aligned(std::initializer_list<Matrix> matrices) {
    for (const Matrix &matrix : matrices)
        if ((uintptr_t)matrix.data % 16 != 0 || matrix.stride % 8 != 0) return false;
    return true;
}

template <int SIZE, class Run> void with_variant(const AttentionArgs &args, Run run) {
    std::integral_constant<int, SIZE> size;
    if (args.bias || !(args.scale > 0))
        return run(size, std::integral_constant<Variant, GENERAL>());
    if (args.dropout.p > 0) return run(size, std::integral_constant<Variant, DROPOUT>());
    run(size, std::integral_constant<Variant, PLAIN>());
}

/* Calls run(the head size, the variant), both as constants, if the tiled kernels suit. */
template <class Run> bool with_tiled_kernel(const AttentionArgs &args, Run run) {
    if (!cuda_setting(GPU_TILED_ATTENTION) || args.q.dtype != DTYPE_BF16 ||
        !are_aligned({args.q, args.k, args.v, args.out}))
        return false;
    switch (args.head_size) {
    case 32: with_variant<32>(args, run); return true;
    case 64: with_variant<64>(args, run); return true;
    case 128: with_variant<128>(args, run); return true;
    default: return false;
    }
}
