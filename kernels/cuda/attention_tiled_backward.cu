/* Attention's backward pass on tensor cores. One kernel owns queries and one owns keys, so no two
 * blocks add to the same place. */
#include "kernels/cuda/attention_blocks.cuh"

enum { STEP = 32 };

/* What the backward pass needs of a query. `log_sum` is to base 2, and `mean` is its output's dot
 * product with its gradient. */
struct alignas(16) Query {
    float log_sum, mean;
    Mask mask;
};

/* The four lanes that hold a query's row work it out together, and leave it for `pass_keys`. */
template <int SIZE, Variant VARIANT>
DEVICE Query describe_query(const AttentionBackwardArgs &all, const Work &work, int query,
                            Query *queries) {
    const AttentionArgs &args = all.forward;
    int64_t row = (int64_t)work.sequence.query_start + query, at = work.head * args.q.rows + row;
    bool real = query < work.sequence.queries;
    float mean = 0;
    ROLLED for (int col = lane_id() % 4 * PACK; real && col < SIZE; col += 4 * PACK) {
        Pack out = read_row(args.out, row, work.head * SIZE + col),
             dout = read_row(all.dout, row, work.head * SIZE + col);
        EACH(i) mean += out.at[i] * dout.at[i];
    }
    Query described = {real ? args.log_sums[at] * LOG2_E : INFINITY, across_lanes<false, 4>(mean),
                       query_mask<VARIANT>(args, work, query)};
    if (real && lane_id() % 4 == 0) queries[at] = described;
    return described;
}

/* From a score to its weight after dropout, and from that weight's gradient to the score's. */
template <Variant VARIANT>
DEVICE void differentiate(const AttentionArgs &args, const Query &query, int key, float &score,
                          float &gradient) {
    float weight = fast_exp2(score * score_factor<VARIANT>(args) - query.log_sum);
    float kept = drops<VARIANT>(args) ? mask_factor(args.dropout, query.mask, key) : 1;
    score = weight * kept;
    gradient = weight * (gradient * kept - query.mean);
}

template <int SIZE, Variant VARIANT> struct QueryMemory {
    Tile<SIZE, OWN_ROWS> queries, flows;
    Tile<SIZE, STEP> keys[2][2];
    float dscores[VARIANT == GENERAL ? OWN_ROWS : 1][STEP + 1];
};

/* Adds each diagonal of a tile to the block's own row of the bias's gradient. */
DEVICE void add_diagonals(const AttentionArgs &args, const Work &work, int key,
                          const Sums<STEP> &dscores, float (*tile)[STEP + 1], float *dbias) {
    EACH_VALUE(j, i, STEP) tile[row_of(i)][col_of(j, i)] = dscores.at[j][i];
    __syncthreads();
    int diagonal = (int)threadIdx.x - OWN_ROWS + 1; /* the column less the row */
    int64_t at = key + diagonal - (work.first + work.sequence.keys - work.sequence.queries) +
                 args.keys.longest - 1;
    if (diagonal >= STEP || at < 0 || at >= bias_count(args)) return;
    float sum = 0;
    for (int col = diagonal > 0 ? diagonal : 0; col < STEP && col - diagonal < OWN_ROWS; col++)
        sum += tile[col - diagonal][col];
    dbias[at] += sum;
}

template <int SIZE, Variant VARIANT>
static __global__ void __launch_bounds__(TILE_THREADS, 1)
    pass_queries(AttentionBackwardArgs all, int64_t tiles, Query *queries, float *dbias) {
    const AttentionArgs &args = all.forward;
    auto &memory = *(QueryMemory<SIZE, VARIANT> *)shared_memory();
    FOR_EACH_BLOCK(item, args.sequences * args.heads * tiles) {
        Work work = work_at<false>(args, item, tiles);
        const Sequence &sequence = work.sequence;
        if (work.first >= sequence.queries) continue;
        fetch(memory.queries, query_source<SIZE>(args.q, work.head, sequence), work.first);
        fetch(memory.flows, query_source<SIZE>(all.dout, work.head, sequence), work.first);
        int upper = work.first + row_of(0), lower = work.first + row_of(2);
        Sight sights[2] = {sight_of_query(args, sequence, upper),
                           sight_of_query(args, sequence, lower)};
        Query own[2] = {describe_query<SIZE, VARIANT>(all, work, upper, queries),
                        describe_query<SIZE, VARIANT>(all, work, lower, queries)};
        int64_t bias_row =
            (work.head * args.sequences + item / tiles / args.heads) * tiles + item % tiles;
        Sums<SIZE> dq = {};
        each_key_tile(args, work, memory.keys, [&](int key, const auto &keys, const auto &values) {
            Sums<STEP> scores = products(memory.queries, keys),
                       dscores = products(memory.flows, values);
            mask_and_bias<VARIANT, false>(args, work.head, sights, key, scores);
            EACH_VALUE(j, i, STEP)
            differentiate<VARIANT>(args, own[i / 2], key + col_of(j, i), scores.at[j][i],
                                   dscores.at[j][i]);
            add_weighted(dq, dscores, keys);
            if (VARIANT == GENERAL && dbias)
                add_diagonals(args, work, key, dscores, memory.dscores,
                              dbias + bias_row * bias_count(args));
        });
        int64_t start = sequence.query_start;
        store(dq, args.scale, args.scale, all.dq, work.head, start + work.first,
              start + sequence.queries);
    }
}

template <int SIZE, Variant VARIANT> struct KeyMemory {
    /* Queries a step. The largest kernels have no registers left for more. */
    static constexpr int ROWS = SIZE == 128 && VARIANT != PLAIN ? STEP / 2 : STEP;
    Tile<SIZE, OWN_ROWS> keys, values;
    Tile<SIZE, ROWS> queries[2], flows[2];
    Query facts[2][ROWS];
};

/* Adds the share of one head's queries to the gradients of the block's keys and values. */
template <int SIZE, Variant VARIANT>
DEVICE void add_head(const AttentionBackwardArgs &all, const Work &work, int head,
                     const Query *queries, Sums<SIZE> &dk, Sums<SIZE> &dv) {
    const AttentionArgs &args = all.forward;
    const Sequence &sequence = work.sequence;
    auto &memory = *(KeyMemory<SIZE, VARIANT> *)shared_memory();
    constexpr int ROWS = KeyMemory<SIZE, VARIANT>::ROWS;
    Sight sights[2] = {sight_of_key(args, sequence, work.first + row_of(0)),
                       sight_of_key(args, sequence, work.first + row_of(2))};
    int level = work.first - (sequence.keys - sequence.queries),
        first = (int)greatest(0, level - reach_ahead(args)),
        end = (int)least(sequence.queries, level + OWN_ROWS + reach_behind(args));
    Source rows = query_source<SIZE>(args.q, head, sequence),
           flows = query_source<SIZE>(all.dout, head, sequence);
    const Query *facts = queries + head * args.q.rows + sequence.query_start + threadIdx.x;
    auto fetch_all = [&](int query, int turn) {
        if (query >= end) return;
        fetch(memory.queries[turn], rows, query);
        fetch(memory.flows[turn], flows, query);
        if (threadIdx.x < ROWS)
            copy_async(&memory.facts[turn][threadIdx.x], facts + query,
                       query + (int)threadIdx.x < sequence.queries);
    };
    fetch_all(first, 0);
    ROLLED for (int query = first, turn = 0; query < end; query += ROWS, turn ^= 1) {
        await_copies();
        __syncthreads(); /* this tile is in, and all are done with the one before */
        fetch_all(query + ROWS, turn ^ 1);
        Sums<ROWS> weights = products(memory.keys, memory.queries[turn]),
                   dscores = products(memory.values, memory.flows[turn]);
        mask_and_bias<VARIANT, true>(args, head, sights, query, weights);
        EACH_VALUE(j, i, ROWS)
        differentiate<VARIANT>(args, memory.facts[turn][col_of(j, i)], work.first + row_of(i),
                               weights.at[j][i], dscores.at[j][i]);
        add_weighted(dv, weights, memory.flows[turn]);
        add_weighted(dk, dscores, memory.queries[turn]);
    }
    await_copies();
    __syncthreads();
}

template <int SIZE, Variant VARIANT>
static __global__ void __launch_bounds__(TILE_THREADS, 1)
    pass_keys(AttentionBackwardArgs all, int64_t tiles, const Query *queries) {
    const AttentionArgs &args = all.forward;
    auto &memory = *(KeyMemory<SIZE, VARIANT> *)shared_memory();
    int sharing = (int)(args.heads / args.kv_heads);
    FOR_EACH_BLOCK(item, args.sequences * args.kv_heads * tiles) {
        Work work = work_at<true>(args, item, tiles);
        const Sequence &sequence = work.sequence;
        if (work.first >= sequence.keys) continue;
        fetch(memory.keys, key_source<SIZE>(args.k, work.head, sequence), work.first);
        fetch(memory.values, key_source<SIZE>(args.v, work.head, sequence), work.first);
        Sums<SIZE> dk = {}, dv = {};
        ROLLED for (int i = 0; i < sharing; i++)
            add_head<SIZE, VARIANT>(all, work, work.head * sharing + i, queries, dk, dv);
        int64_t start = (int64_t)sequence.key_start + work.first,
                stop = (int64_t)sequence.key_start + sequence.keys;
        store(dk, args.scale, args.scale, all.dk, work.head, start, stop);
        store(dv, 1, 1, all.dv, work.head, start, stop);
    }
}

template <int SIZE, Variant VARIANT> static void run(const AttentionBackwardArgs &all) {
    const AttentionArgs &args = all.forward;
    int64_t tiles = divide_up(args.queries.longest, OWN_ROWS),
            key_tiles = divide_up(args.keys.longest, OWN_ROWS);
    int64_t blocks = args.sequences * args.heads * tiles;
    int64_t facts = args.heads * args.q.rows, partial = all.dbias ? blocks * bias_count(args) : 0;
    Query *queries = (Query *)cuda_scratch(facts * sizeof(Query) / sizeof(float) + partial);
    if (!queries) return;
    float *dbias = all.dbias ? (float *)(queries + facts) : nullptr;
    if (dbias) CUDA(cudaMemsetAsync(dbias, 0, partial * sizeof(float), cuda_stream()));
    launch(pass_queries<SIZE, VARIANT>, {blocks, TILE_THREADS, sizeof(QueryMemory<SIZE, VARIANT>)},
           all, tiles, queries, dbias);
    launch(pass_keys<SIZE, VARIANT>,
           {args.sequences * args.kv_heads * key_tiles, TILE_THREADS,
            sizeof(KeyMemory<SIZE, VARIANT>)},
           all, key_tiles, (const Query *)queries);
    if (dbias)
        cuda_add_parts(dbias, {args.heads, args.sequences * tiles, bias_count(args)},
                       {all.dbias, true});
}

bool attention_tiled_backward(const AttentionBackwardArgs &all) {
    return are_aligned({all.dout, all.dq, all.dk, all.dv}) &&
           with_tiled_kernel(all.forward, [&](auto size, auto variant) {
               run<decltype(size)::value, decltype(variant)::value>(all);
           });
}
