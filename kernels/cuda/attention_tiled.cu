/* Attention on tensor cores, in bf16, without storing the scores. A block owns 64 rows of one head,
 * and the next tile of the other side is copied in while it works on this one. The backward pass
 * has one kernel that owns queries and one that owns keys, so no two blocks add to the same place.
 */
#include "kernels/cuda/attention_tiles.cuh"

enum { FORWARD_STEP = 64, BACKWARD_STEP = 32 };

/* A block's rows. The last ones come first, as under a causal mask their queries take longest. */
struct Work {
    Sequence sequence;
    int head, first;
};

DEVICE Work work_at(const AttentionArgs &args, int64_t item, int64_t heads, int64_t tiles) {
    return {sequence_at(args, item / tiles / heads), (int)(item / tiles % heads),
            (int)(tiles - 1 - item % tiles) * OWN_ROWS};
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
    for (int key = first - STEP, turn = 0; key < end; key += STEP, turn ^= 1) {
        await_copies();
        __syncthreads(); /* this tile is in, and all are done with the one before */
        if (key + STEP < end) {
            int64_t row = (int64_t)sequence.key_start + key + STEP,
                    stop = (int64_t)sequence.key_start + sequence.keys;
            fetch(tiles[turn ^ 1][0], args.k, head, row, stop);
            fetch(tiles[turn ^ 1][1], args.v, head, row, stop);
        }
        if (key >= first) visit(key, tiles[turn][0], tiles[turn][1]);
    }
    await_copies();
    __syncthreads();
}

DEVICE Mask query_mask(const AttentionArgs &args, const Work &work, int query) {
    bool drops = args.dropout.p > 0 && query < work.sequence.queries;
    return drops ? mask_of(args.dropout, work.sequence.query_start + query, work.head) : Mask{};
}

template <int SIZE> struct ForwardMemory {
    Tile<SIZE, OWN_ROWS> queries;
    Tile<SIZE, FORWARD_STEP> keys[2][2];
};

template <int SIZE>
static __global__ void __launch_bounds__(TILE_THREADS, 1)
    attend(AttentionArgs args, int64_t tiles) {
    auto &memory = *(ForwardMemory<SIZE> *)shared_memory();
    FOR_EACH_BLOCK(item, args.sequences * args.heads * tiles) {
        Work work = work_at(args, item, args.heads, tiles);
        int64_t start = work.sequence.query_start, stop = start + work.sequence.queries;
        if (work.first >= work.sequence.queries) continue;
        fetch(memory.queries, args.q, work.head, start + work.first, stop);
        Mask masks[2] = {query_mask(args, work, work.first + row_of(0)),
                         query_mask(args, work, work.first + row_of(2))};
        float largest[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};
        Sums<SIZE> mixed = {};
        each_key_tile(args, work, memory.keys, [&](int key, const auto &keys, const auto &values) {
            Sums<FORWARD_STEP> scores = products(memory.queries, keys);
            float now[2] = {largest[0], largest[1]}, shrink[2];
            EACH_VALUE(j, i, FORWARD_STEP) {
                scores.at[j][i] = score_of(args, work.sequence, work.head, work.first + row_of(i),
                                           key + col_of(j, i), scores.at[j][i]);
                now[i / 2] = fmaxf(now[i / 2], scores.at[j][i]);
            }
            UNROLLED for (int i = 0; i < 2; i++) {
                now[i] = across_lanes<true, 4>(now[i]);
                total[i] *= shrink[i] = __expf(largest[i] - now[i]);
                largest[i] = now[i];
            }
            EACH_VALUE(j, i, SIZE) mixed.at[j][i] *= shrink[i / 2];
            EACH_VALUE(j, i, FORWARD_STEP) {
                total[i / 2] += scores.at[j][i] = __expf(scores.at[j][i] - largest[i / 2]);
                if (args.dropout.p > 0)
                    scores.at[j][i] *= mask_factor(args.dropout, masks[i / 2], key + col_of(j, i));
            }
            add_weighted(mixed, scores, values);
        });
        UNROLLED for (int i = 0; i < 2; i++) {
            int64_t row = start + work.first + row_of(2 * i);
            total[i] = across_lanes<false, 4>(total[i]);
            if (row < stop && lane_id() % 4 == 0)
                args.log_sums[work.head * args.q.rows + row] = log_sum_of(largest[i], total[i]);
            total[i] = total[i] == 0 ? 0 : 1 / total[i];
        }
        store(mixed, total[0], total[1], args.out, work.head, start + work.first, stop);
    }
}

/* What the backward pass needs of a query. `mean` is its output's dot product with its gradient. */
struct Query {
    float log_sum, mean;
    Mask mask;
};

static __global__ void describe_queries(AttentionBackwardArgs all, Query *queries) {
    const AttentionArgs &args = all.forward;
    FOR_EACH(item, args.heads * args.q.rows) {
        int64_t head = item % args.heads, row = item / args.heads, at = head * args.q.rows + row;
        float mean = 0;
        for (int64_t col = head * args.head_size; col < (head + 1) * args.head_size; col += PACK) {
            Pack out = read_row(args.out, row, col), dout = read_row(all.dout, row, col);
            EACH(i) mean += out.at[i] * dout.at[i];
        }
        queries[at] = {args.log_sums[at], mean,
                       args.dropout.p > 0 ? mask_of(args.dropout, row, head) : Mask{}};
    }
}

DEVICE Query query_at(const AttentionArgs &args, const Query *queries, const Sequence &sequence,
                      int head, int query) {
    return query < sequence.queries ? queries[head * args.q.rows + sequence.query_start + query]
                                    : Query{INFINITY, 0, {}};
}

/* From a score to its weight after dropout, and from that weight's gradient to the score's. */
DEVICE void differentiate(const AttentionArgs &args, const Query &query, int key, float &score,
                          float &gradient) {
    float weight = __expf(score - query.log_sum);
    score = args.dropout.p > 0 ? weight * mask_factor(args.dropout, query.mask, key) : weight;
    gradient = score * gradient - weight * query.mean;
}

template <int SIZE> struct QueryMemory {
    Tile<SIZE, OWN_ROWS> queries, flows;
    Tile<SIZE, BACKWARD_STEP> keys[2][2];
    float dscores[OWN_ROWS][BACKWARD_STEP + 1];
};

/* Adds each diagonal of a tile to the block's own row of the bias's gradient. */
DEVICE void add_diagonals(const AttentionArgs &args, const Work &work, int key,
                          const Sums<BACKWARD_STEP> &dscores,
                          float (&tile)[OWN_ROWS][BACKWARD_STEP + 1], float *dbias) {
    EACH_VALUE(j, i, BACKWARD_STEP) tile[row_of(i)][col_of(j, i)] = dscores.at[j][i];
    __syncthreads();
    int diagonal = (int)threadIdx.x - OWN_ROWS + 1; /* the column less the row */
    int64_t at = key + diagonal - (work.first + work.sequence.keys - work.sequence.queries) +
                 args.keys.longest - 1;
    if (diagonal >= BACKWARD_STEP || at < 0 || at >= bias_count(args)) return;
    float sum = 0;
    for (int col = diagonal > 0 ? diagonal : 0; col < BACKWARD_STEP && col - diagonal < OWN_ROWS;
         col++)
        sum += tile[col - diagonal][col];
    dbias[at] += sum;
}

template <int SIZE>
static __global__ void __launch_bounds__(TILE_THREADS, 1)
    pass_queries(AttentionBackwardArgs all, int64_t tiles, const Query *queries, float *dbias) {
    const AttentionArgs &args = all.forward;
    auto &memory = *(QueryMemory<SIZE> *)shared_memory();
    FOR_EACH_BLOCK(item, args.sequences * args.heads * tiles) {
        Work work = work_at(args, item, args.heads, tiles);
        int64_t start = work.sequence.query_start, stop = start + work.sequence.queries;
        if (work.first >= work.sequence.queries) continue;
        fetch(memory.queries, args.q, work.head, start + work.first, stop);
        fetch(memory.flows, all.dout, work.head, start + work.first, stop);
        Query own[2] = {query_at(args, queries, work.sequence, work.head, work.first + row_of(0)),
                        query_at(args, queries, work.sequence, work.head, work.first + row_of(2))};
        int64_t bias_row =
            (work.head * args.sequences + item / tiles / args.heads) * tiles + item % tiles;
        Sums<SIZE> dq = {};
        each_key_tile(args, work, memory.keys, [&](int key, const auto &keys, const auto &values) {
            Sums<BACKWARD_STEP> scores = products(memory.queries, keys),
                                dscores = products(memory.flows, values);
            EACH_VALUE(j, i, BACKWARD_STEP) {
                float score = score_of(args, work.sequence, work.head, work.first + row_of(i),
                                       key + col_of(j, i), scores.at[j][i]);
                differentiate(args, own[i / 2], key + col_of(j, i), score, dscores.at[j][i]);
            }
            add_weighted(dq, dscores, keys);
            if (dbias)
                add_diagonals(args, work, key, dscores, memory.dscores,
                              dbias + bias_row * bias_count(args));
        });
        store(dq, args.scale, args.scale, all.dq, work.head, start + work.first, stop);
    }
}

template <int SIZE> struct KeyMemory {
    Tile<SIZE, OWN_ROWS> keys, values;
    Tile<SIZE, BACKWARD_STEP> queries[2], flows[2];
    Query facts[2][BACKWARD_STEP];
};

template <int SIZE>
static __global__ void __launch_bounds__(TILE_THREADS, 1)
    pass_keys(AttentionBackwardArgs all, int64_t tiles, const Query *queries) {
    const AttentionArgs &args = all.forward;
    auto &memory = *(KeyMemory<SIZE> *)shared_memory();
    int sharing = (int)(args.heads / args.kv_heads);
    FOR_EACH_BLOCK(item, args.sequences * args.kv_heads * tiles) {
        Work work = work_at(args, item, args.kv_heads, tiles);
        const Sequence &sequence = work.sequence;
        if (work.first >= sequence.keys) continue;
        int64_t start = (int64_t)sequence.key_start + work.first,
                stop = (int64_t)sequence.key_start + sequence.keys;
        fetch(memory.keys, args.k, work.head, start, stop);
        fetch(memory.values, args.v, work.head, start, stop);
        int level = work.first - (sequence.keys - sequence.queries),
            first = (int)greatest(0, level - reach_ahead(args));
        int steps = (int)divide_up(
            greatest(0, least(sequence.queries, level + OWN_ROWS + reach_behind(args)) - first),
            BACKWARD_STEP);
        Sums<SIZE> dk = {}, dv = {};
        for (int step = -1; step < steps * sharing; step++) {
            await_copies();
            __syncthreads(); /* this tile is in, and all are done with the one before */
            if (step + 1 < steps * sharing) {
                int head = work.head * sharing + (step + 1) / steps,
                    query = first + (step + 1) % steps * BACKWARD_STEP, turn = (step + 1) % 2;
                int64_t row = (int64_t)sequence.query_start + query,
                        end = (int64_t)sequence.query_start + sequence.queries;
                fetch(memory.queries[turn], args.q, head, row, end);
                fetch(memory.flows[turn], all.dout, head, row, end);
                if (threadIdx.x < BACKWARD_STEP)
                    memory.facts[turn][threadIdx.x] =
                        query_at(args, queries, sequence, head, query + threadIdx.x);
            }
            if (step < 0) continue;
            int head = work.head * sharing + step / steps,
                query = first + step % steps * BACKWARD_STEP, turn = step % 2;
            Sums<BACKWARD_STEP> weights = products(memory.keys, memory.queries[turn]),
                                dscores = products(memory.values, memory.flows[turn]);
            EACH_VALUE(j, i, BACKWARD_STEP) {
                weights.at[j][i] = score_of(args, sequence, head, query + col_of(j, i),
                                            work.first + row_of(i), weights.at[j][i]);
                differentiate(args, memory.facts[turn][col_of(j, i)], work.first + row_of(i),
                              weights.at[j][i], dscores.at[j][i]);
            }
            add_weighted(dv, weights, memory.flows[turn]);
            add_weighted(dk, dscores, memory.queries[turn]);
        }
        store(dk, args.scale, args.scale, all.dk, work.head, start, stop);
        store(dv, 1, 1, all.dv, work.head, start, stop);
        __syncthreads(); /* before the next item's copies */
    }
}

template <int SIZE>
static void run(const AttentionArgs &args, const AttentionBackwardArgs *backward) {
    int64_t tiles = divide_up(args.queries.longest, OWN_ROWS),
            key_tiles = divide_up(args.keys.longest, OWN_ROWS);
    int64_t blocks = args.sequences * args.heads * tiles;
    if (!backward)
        return launch(attend<SIZE>, {blocks, TILE_THREADS, sizeof(ForwardMemory<SIZE>)}, args,
                      tiles);
    int64_t facts = args.heads * args.q.rows,
            partial = backward->dbias ? blocks * bias_count(args) : 0;
    Query *queries = (Query *)cuda_scratch(facts * sizeof(Query) / sizeof(float) + partial);
    if (!queries) return;
    float *dbias = backward->dbias ? (float *)(queries + facts) : nullptr;
    if (dbias) CUDA(cudaMemsetAsync(dbias, 0, partial * sizeof(float), cuda_stream()));
    launch(describe_queries, for_each(facts), *backward, queries);
    launch(pass_queries<SIZE>, {blocks, TILE_THREADS, sizeof(QueryMemory<SIZE>)}, *backward, tiles,
           (const Query *)queries, dbias);
    launch(pass_keys<SIZE>,
           {args.sequences * args.kv_heads * key_tiles, TILE_THREADS, sizeof(KeyMemory<SIZE>)},
           *backward, key_tiles, (const Query *)queries);
    if (dbias)
        cuda_add_parts(dbias, {args.heads, args.sequences * tiles, bias_count(args)},
                       backward->dbias, true);
}

static bool are_aligned(std::initializer_list<Matrix> matrices) {
    for (const Matrix &matrix : matrices)
        if ((uintptr_t)matrix.data % 16 != 0 || matrix.stride % 8 != 0) return false;
    return true;
}

bool attention_tiled(const AttentionArgs &args, const AttentionBackwardArgs *backward) {
    auto sized = args.head_size == 32    ? run<32>
                 : args.head_size == 64  ? run<64>
                 : args.head_size == 128 ? run<128>
                                         : nullptr;
    bool suits =
        sized && cuda_setting(GPU_TILED_ATTENTION) && args.q.dtype == DTYPE_BF16 &&
        are_aligned({args.q, args.k, args.v, args.out}) &&
        (!backward || are_aligned({backward->dout, backward->dq, backward->dk, backward->dv}));
    if (suits) sized(args, backward);
    return suits;
}
