/* Attention's forward pass: the softmax is kept up to date as the tiles go by. */
#include "kernels/cpu/attention.h"

#include <float.h>
#include <omp.h>

enum { FEW_QUERIES = 2 }; /* so few do not repay copying the keys */
enum { KEYS_AHEAD = 4 };
enum { KEY_COST = 16 }; /* reading a key from memory takes as long as so many queries' work on it */

typedef struct {
    float *keys, *values, *bias, *rows, *columns, *scores, *largest, *sums, *factors;
} Buffers;

static int64_t buffer_floats(const AttentionArgs *args) {
    int64_t width = round_up(args->head_size, LANES), keys = round_up(args->keys.longest, 16);
    return 2 * (keys + TILE_QUERIES) * width + bias_room(args) + TILE_FLOATS +
           3 * (int64_t)TILE_QUERIES;
}

static Buffers cut_buffers(const AttentionArgs *args, float *scratch) {
    int64_t width = round_up(args->head_size, LANES), keys = round_up(args->keys.longest, 16);
    Buffers buffers;
    buffers.keys = take_floats(&scratch, keys * width);
    buffers.values = take_floats(&scratch, keys * width);
    buffers.bias = take_floats(&scratch, bias_room(args));
    buffers.rows = take_floats(&scratch, TILE_QUERIES * width);
    buffers.columns = take_floats(&scratch, TILE_QUERIES * width);
    buffers.scores = take_floats(&scratch, TILE_FLOATS);
    buffers.largest = take_floats(&scratch, TILE_QUERIES);
    buffers.sums = take_floats(&scratch, TILE_QUERIES);
    buffers.factors = scratch;
    return buffers;
}

/* Turns a vector of queries' products into scores, and returns the largest of them and `before`. */
INLINE Vec finish_scores(const Tile *tile, int64_t lane, Range keys, Buffers at, Vec before) {
    float *scores = at.scores + (keys.first - tile->keys.first) * TILE_QUERIES + lane;
    Vec largest[GROUP] = {before, before, before, before};
    if (is_bare(tile, lane, keys)) {
        for (int64_t key = keys.first; key < keys.end; key += GROUP)
            for (int i = 0; i < GROUP; i++, scores += TILE_QUERIES)
                largest[i] = vec_max(vec_load(scores), largest[i]);
        return vec_max(vec_max(largest[0], largest[1]), vec_max(largest[2], largest[3]));
    }
    const Sight sight = sight_of(tile, lane, at.bias);
    for (int64_t key = keys.first; key < keys.end; key++, scores += TILE_QUERIES) {
        Vec masked = masked_scores(&sight, key, vec_load(scores));
        before = vec_max(masked, before);
        vec_store(scores, masked);
    }
    return before;
}

/* Turns a vector of queries' products into weights, and says how much their earlier ones shrink. */
static void weigh(const Tile *tile, int64_t lane, const Masks *masks, Buffers at) {
    const Range keys = keys_kept(tile, lane);
    const int64_t first = tile->keys.first;
    bool drops = tile->head->args->dropout.p > 0, paired = is_paired(tile->head);
    Vec before = vec_load(at.largest + lane), sum = {0};
    Vec largest = keys.end > keys.first ? finish_scores(tile, lane, keys, at, before) : before;
    for (int64_t key = keys.first; key < keys.end; key += 2) {
        float *scores = at.scores + (key - first) * TILE_QUERIES + lane;
        Vec even = vec_exp(vec_load(scores) - largest);
        Vec odd = vec_exp(vec_load(scores + TILE_QUERIES) - largest);
        sum += even + odd;
        if (drops)
            even *= mask_factors(masks, lane, key), odd *= mask_factors(masks, lane, key + 1);
        store_for_sum_keys(scores, even, odd, paired);
    }
    Vec shrink = vec_exp(before - largest);
    vec_store(at.largest + lane, largest);
    vec_store(at.sums + lane, vec_load(at.sums + lane) * shrink + sum);
    vec_store(at.factors + lane, shrink);
}

static void scale_rows(float *rows, int64_t count, int64_t width, const float *factors) {
    for (int64_t i = 0; i < count; i++)
        for (float *row = rows + i * width, *end = row + width; row < end; row += LANES)
            vec_store(row, vec_load(row) * factors[i]);
}

/* Writes the queries' outputs from their weighted sums of values. */
static void finish(const Head *head, Range queries, Buffers at) {
    const AttentionArgs *args = head->args;
    int64_t row = head->query_start + queries.first;
    for (int64_t i = 0; i < range_size(queries); i++) {
        bool blind = at.sums[i] == 0;
        at.factors[i] = blind ? 0 : 1 / at.sums[i];
        args->log_sums[head->head * args->q.rows + row + i] =
            blind ? INFINITY : at.largest[i] + logf(at.sums[i]);
    }
    attention_store(head, &args->out, head->head, row, range_size(queries), 1, at.factors, at.rows);
}

static void attend_block(const Head *head, Range queries, Buffers at) {
    const AttentionArgs *args = head->args;
    int64_t count = range_size(queries), padded = round_up(count, LANES);
    attention_columns(head, &args->q, queries, at.columns);
    memset(at.rows, 0, padded * head->width * sizeof(float));
    for (int64_t i = 0; i < padded; i++) {
        at.largest[i] = -FLT_MAX;
        at.sums[i] = 0;
    }
    Tile tile = {.head = head, .queries = queries};
    Masks masks;
    attention_masks(&tile, &masks);
    Range seen = keys_seen(head, queries.first, count, (Range){0, head->keys});
    for (int64_t key = seen.first / GROUP * GROUP; key < seen.end; key += TILE_KEYS) {
        tile.keys = (Range){key, min64(key + TILE_KEYS, seen.end)};
        attention_score(&tile, at.keys, at.columns, args->scale, at.scores);
        for (int64_t lane = 0; lane < count; lane += LANES)
            weigh(&tile, lane, &masks, at);
        if (key > seen.first) scale_rows(at.rows, count, head->width, at.factors);
        attention_sum_keys(&tile, at.scores, at.values, at.rows);
    }
    finish(head, queries, at);
}

INLINE const void *head_row(const Head *head, const Matrix *matrix, int64_t index, int64_t key) {
    return element_at(matrix_row(matrix, head->key_start + key), matrix->dtype,
                      index * head->args->head_size);
}

/* One query against keys and values where they lie, as in decoding. */
static void attend_query(const Head *head, int64_t index, int64_t query, Buffers at) {
    const AttentionArgs args = *head->args;
    int64_t size = args.head_size, position = position_of(head, query);
    Range seen = keys_seen(head, query, 1, (Range){0, head->keys});
    float *scores = at.keys, largest = -FLT_MAX;
    attention_load(head, &args.q, head->head, head->query_start + query, 1, 1, args.scale,
                   at.columns);
    for (int64_t key = seen.first; key < seen.end; key++) {
        const void *k = head_row(head, &args.k, index, key);
        const char *later = head_row(head, &args.k, index, min64(key + KEYS_AHEAD, seen.end - 1));
        const char *v = head_row(head, &args.v, index, key);
        for (int64_t byte = 0; byte < size * dtype_size(args.k.dtype); byte += 64) {
            __builtin_prefetch(later + byte);
            __builtin_prefetch(v + byte);
        }
        Vec sum = {0};
        for (int64_t d = 0; d < size; d += LANES)
            sum += vec_load(at.columns + d) * vec_read(k, args.k.dtype, d, size, 0);
        scores[key] = vec_sum(sum) + (args.bias ? at.bias[bias_at(&args, position, key)] : 0);
        largest = scores[key] > largest ? scores[key] : largest;
    }
    Vec total = {0};
    for (int64_t key = seen.first; key < seen.end; key += LANES) {
        Vec weights = vec_exp(vec_read(scores, DTYPE_F32, key, seen.end, -INFINITY) - largest);
        vec_write(scores, DTYPE_F32, key, seen.end, weights);
        total += weights;
    }
    for (int64_t d = 0; d < size; d += LANES) {
        Vec sum = {0};
        for (int64_t key = seen.first; key < seen.end; key++)
            sum += scores[key] *
                   vec_read(head_row(head, &args.v, index, key), args.v.dtype, d, size, 0);
        vec_store(at.rows + d, sum);
    }
    at.largest[0] = largest;
    at.sums[0] = vec_sum(total);
    finish(head, (Range){query, query + 1}, at);
}

static void attend(const AttentionArgs *args, int64_t sequence, int64_t index, Buffers at) {
    int64_t sharing = args->heads / args->kv_heads;
    Head head = head_at(args, sequence, index * sharing);
    bool few = head.queries <= FEW_QUERIES && args->dropout.p == 0;
    unsigned mode = cpu_flush_subnormals();
    if (!few) {
        attention_load_scored(&head, &args->k, index, at.keys);
        attention_load_summed(&head, &args->v, index, head.key_start, head.keys, at.values);
    }
    for (; head.head < (index + 1) * sharing; head.head++) {
        attention_reverse_bias(&head, at.bias);
        for (int64_t i = 0; few && i < head.queries; i++)
            attend_query(&head, index, i, at);
        for (int64_t i = 0; !few && i < head.queries; i += TILE_QUERIES)
            attend_block(&head, (Range){i, min64(i + TILE_QUERIES, head.queries)}, at);
    }
    cpu_restore_subnormals(mode);
}

KernelError KERNEL(attention)(Stream stream, const AttentionArgs *args) {
    (void)stream;
    KernelError error = attention_check(args);
    if (error) return error;
    int64_t rows = max64(args->q.rows, KEY_COST);
    int threads = cpu_threads_for(rows * args->q.cols / 4 * args->keys.longest);
    int64_t share = round_up(buffer_floats(args), 1024);
    float *scratch = cpu_scratch(threads * share * sizeof *scratch);
    if (!scratch) return "out of memory for attention's working space";
    CPU_FOR(threads, i, args->sequences * args->kv_heads,
            attend(args, i / args->kv_heads, i % args->kv_heads,
                   cut_buffers(args, scratch + omp_get_thread_num() * share)));
    return NULL;
}
