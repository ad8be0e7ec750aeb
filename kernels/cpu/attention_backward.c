/* Attention's backward pass: each tile's weights are made again from the queries' log sums. */
#include <omp.h>

#include "kernels/cpu/attention.h"

/* `flows` are the outputs' gradients, and `means` each one's dot product with its output. `dbias`
 * has a reversed row for each head. `key_pairs` are `dscores` again, if they are paired. */
typedef struct {
    float *dbias, *bias, *keys, *scored_keys, *values, *dkeys, *dvalues;
    float *queries, *query_columns, *flows, *flow_columns, *dqueries;
    float *weights, *dscores, *key_pairs, *log_sums, *means;
} Buffers;

static int64_t buffer_floats(const AttentionArgs *args) {
    int64_t width = round_up(args->head_size, LANES), keys = round_up(args->keys.longest, 16);
    return (args->heads + 1) * bias_room(args) + (5 * keys + 5 * (int64_t)TILE_QUERIES) * width +
           3 * (int64_t)TILE_FLOATS + 2 * (int64_t)TILE_QUERIES;
}

static Buffers cut_buffers(const AttentionArgs *args, float *scratch) {
    int64_t width = round_up(args->head_size, LANES), keys = round_up(args->keys.longest, 16);
    Buffers at;
    at.dbias = take_floats(&scratch, args->heads * bias_room(args));
    at.bias = take_floats(&scratch, bias_room(args));
    float **by_key[] = {&at.keys, &at.values, &at.dkeys, &at.dvalues, &at.scored_keys};
    for (int i = 0; i < 5; i++)
        *by_key[i] = take_floats(&scratch, keys * width);
    float **by_query[] = {&at.queries, &at.query_columns, &at.flows, &at.flow_columns,
                          &at.dqueries};
    for (int i = 0; i < 5; i++)
        *by_query[i] = take_floats(&scratch, TILE_QUERIES * width);
    at.weights = take_floats(&scratch, TILE_FLOATS);
    at.dscores = take_floats(&scratch, TILE_FLOATS);
    at.key_pairs = take_floats(&scratch, TILE_FLOATS);
    at.log_sums = take_floats(&scratch, TILE_QUERIES);
    at.means = scratch;
    return at;
}

/* Stores a vector of a key's weights as attention_sum_queries takes them. In bf16 they cover only
 * the floats of this and earlier lanes, which have been read. */
INLINE void store_for_sum_queries(float *row, int64_t lane, Vec weights, bool paired) {
    vec_write(row, paired ? DTYPE_BF16 : DTYPE_F32, lane, INT64_MAX, weights);
}

/* From products to weights, and from the weights' gradients to the scores'. */
INLINE void differentiate(const Tile *tile, int64_t lane, const Masks *masks, Buffers at,
                          float *dbias, bool bare) {
    const Range keys = keys_kept(tile, lane);
    const Sight sight = sight_of(tile, lane, at.bias);
    const int64_t first = tile->keys.first;
    bool drops = tile->head->args->dropout.p > 0, paired = is_paired(tile->head);
    Vec log_sums = vec_load(at.log_sums + lane), means = vec_load(at.means + lane), last = {0};
    if (dbias) dbias += sight.bias - at.bias;
    for (int64_t key = keys.first; key < keys.end; key++) {
        int64_t row = (key - first) * TILE_QUERIES;
        Vec products = vec_load(at.weights + row + lane);
        Vec weights = vec_exp((bare ? products : masked_scores(&sight, key, products)) - log_sums);
        Vec kept = drops ? weights * mask_factors(masks, lane, key) : weights;
        Vec dscores = kept * vec_load(at.dscores + row + lane) - weights * means;
        if (!bare) dscores = vec_select(weights == 0.0F, vec_splat(0), dscores); /* if skipped */
        store_for_sum_queries(at.weights + row, lane, kept, paired);
        store_for_sum_queries(at.dscores + row, lane, dscores, paired);
        if (paired && key % 2)
            store_for_sum_keys(at.key_pairs + row - TILE_QUERIES + lane, last, dscores, true);
        last = dscores;
        if (dbias) vec_store(dbias - key, vec_load(dbias - key) + dscores);
    }
}

static float mean_of(const AttentionBackwardArgs *all, int64_t head, int64_t row) {
    int64_t size = all->forward.head_size, end = (head + 1) * size;
    const void *flow = matrix_row(&all->dout, row), *out = matrix_row(&all->forward.out, row);
    Vec sum = {0};
    fetch_below(&all->forward.out, element_at(out, all->dout.dtype, head * size), size);
    for (int64_t d = head * size; d < end; d += LANES)
        sum +=
            vec_read(flow, all->dout.dtype, d, end, 0) * vec_read(out, all->dout.dtype, d, end, 0);
    return vec_sum(sum);
}

static void load_block(const AttentionBackwardArgs *all, const Head *head, Range queries,
                       const Buffers *at) {
    const AttentionArgs *args = head->args;
    int64_t count = range_size(queries), padded = round_up(count, LANES);
    int64_t row = head->query_start + queries.first;
    attention_load_summed(head, &args->q, head->head, row, count, at->queries);
    attention_load_summed(head, &all->dout, head->head, row, count, at->flows);
    attention_columns(head, &args->q, queries, at->query_columns);
    attention_columns(head, &all->dout, queries, at->flow_columns);
    for (int64_t i = 0; i < padded; i++) {
        at->means[i] = i < count ? mean_of(all, head->head, row + i) : 0;
        at->log_sums[i] =
            i < count ? args->log_sums[head->head * args->q.rows + row + i] : INFINITY;
    }
    memset(at->dqueries, 0, padded * head->width * sizeof(float));
}

static void pass_block(const AttentionBackwardArgs *all, const Head *head, Range queries,
                       const Buffers *at) {
    int64_t count = range_size(queries);
    float *dbias = all->dbias ? at->dbias + head->head * bias_room(head->args) : NULL;
    load_block(all, head, queries, at);
    Tile tile = {.head = head, .queries = queries};
    Masks masks;
    attention_masks(&tile, &masks);
    Range seen = keys_seen(head, queries.first, count, (Range){0, head->keys});
    for (int64_t key = seen.first / GROUP * GROUP; key < seen.end; key += TILE_KEYS) {
        tile.keys = (Range){key, min64(key + TILE_KEYS, seen.end)};
        attention_score(&tile, at->scored_keys, at->query_columns, head->args->scale, at->weights);
        attention_score(&tile, at->values, at->flow_columns, 1, at->dscores);
        for (int64_t lane = 0; lane < count; lane += LANES) {
            if (is_bare(&tile, lane, keys_kept(&tile, lane)))
                differentiate(&tile, lane, &masks, *at, NULL, true);
            else
                differentiate(&tile, lane, &masks, *at, dbias, false);
        }
        attention_sum_queries(&tile, at->weights, at->flows, at->dvalues);
        attention_sum_queries(&tile, at->dscores, at->queries, at->dkeys);
        attention_sum_keys(&tile, is_paired(head) ? at->key_pairs : at->dscores, at->keys,
                           at->dqueries);
    }
    attention_store(head, &all->dq, head->head, head->query_start + queries.first, count,
                    head->args->scale, NULL, at->dqueries);
}

static void pass(const AttentionBackwardArgs *all, int64_t sequence, int64_t index, Buffers at) {
    const AttentionArgs *args = &all->forward;
    int64_t sharing = args->heads / args->kv_heads;
    Head head = head_at(args, sequence, index * sharing);
    int64_t start = head.key_start, keys = head.keys, padded = round_up(keys, GROUP);
    unsigned mode = cpu_flush_subnormals();
    attention_load_summed(&head, &args->k, index, start, keys, at.keys);
    if (is_paired(&head)) attention_load_scored(&head, &args->k, index, at.scored_keys);
    if (!is_paired(&head)) at.scored_keys = at.keys;
    attention_load_scored(&head, &args->v, index, at.values);
    memset(at.dkeys, 0, padded * head.width * sizeof(float));
    memset(at.dvalues, 0, padded * head.width * sizeof(float));
    for (; head.head < (index + 1) * sharing; head.head++) {
        attention_reverse_bias(&head, at.bias);
        for (int64_t i = 0; i < head.queries; i += TILE_QUERIES)
            pass_block(all, &head, (Range){i, min64(i + TILE_QUERIES, head.queries)}, &at);
    }
    attention_store(&head, &all->dk, index, start, keys, args->scale, NULL, at.dkeys);
    attention_store(&head, &all->dv, index, start, keys, 1, NULL, at.dvalues);
    cpu_restore_subnormals(mode);
}

static void clear_unused_keys(const AttentionArgs *args, const Matrix *gradient) {
    int64_t row = 0;
    for (int64_t i = 0; i <= args->sequences; i++) {
        for (; row < (i < args->sequences ? args->keys.starts[i] : gradient->rows); row++)
            memset(matrix_row(gradient, row), 0, gradient->cols * dtype_size(gradient->dtype));
        if (i < args->sequences) row += args->keys.lengths[i];
    }
}

static void add_reversed(const AttentionArgs *args, float *dbias, const float *reversed) {
    int64_t count = bias_count(args);
    for (int64_t head = 0; head < args->heads; head++)
        for (int64_t i = 0; i < count; i++)
            dbias[head * count + count - 1 - i] +=
                reversed[head * bias_room(args) + BIAS_MARGIN + i];
}

KernelError KERNEL(attention_backward)(Stream stream, const AttentionBackwardArgs *args) {
    (void)stream;
    const AttentionArgs *forward = &args->forward;
    KernelError error = attention_check(forward);
    if (error) return error;
    int threads = cpu_threads_for(forward->q.rows * forward->q.cols / 4 * forward->keys.longest);
    int64_t share = round_up(buffer_floats(forward), 1024);
    float *scratch = cpu_scratch(threads * share * sizeof *scratch);
    if (!scratch) return "out of memory for attention's working space";
    for (int thread = 0; args->dbias && thread < threads; thread++)
        memset(scratch + thread * share, 0, forward->heads * bias_room(forward) * sizeof *scratch);
    clear_unused_keys(forward, &args->dk);
    clear_unused_keys(forward, &args->dv);
    CPU_FOR(threads, i, forward->sequences * forward->kv_heads,
            pass(args, i / forward->kv_heads, i % forward->kv_heads,
                 cut_buffers(forward, scratch + omp_get_thread_num() * share)));
    for (int thread = 0; args->dbias && thread < threads; thread++)
        add_reversed(forward, args->dbias, scratch + thread * share);
    return NULL;
}
