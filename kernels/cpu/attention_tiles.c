/* Attention's copies and small matrix products. */
#include "kernels/cpu/attention.h"
#include "kernels/cpu/transpose.h"

#if LANES == 16 || defined(__aarch64__)
enum { MOST_VECTORS = 4 }; /* of 32 registers */
#else
enum { MOST_VECTORS = 3 }; /* of 16 */
#endif

enum { LONGEST_SEQUENCE = 1 << 28 }; /* sums of positions must fit in 32 bits */

#define UNROLLED _Pragma("GCC unroll 4")

static bool spans_fit(const Spans *spans, int64_t count, int64_t rows, bool cover) {
    int64_t end = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t start = spans->starts[i], length = spans->lengths[i];
        if (start < end || (cover && start > end) || length < 0 || length > spans->longest)
            return false;
        end = start + length;
    }
    return spans->longest <= LONGEST_SEQUENCE && (cover ? end == rows : end <= rows);
}

KernelError attention_check(const AttentionArgs *args) {
    if (!spans_fit(&args->queries, args->sequences, args->q.rows, true))
        return cpu_error("the sequences do not cover the %lld queries", (long long)args->q.rows);
    if (!spans_fit(&args->keys, args->sequences, args->k.rows, false))
        return cpu_error("the sequences do not fit in the %lld keys", (long long)args->k.rows);
    return NULL;
}

void attention_load(const Head *head, const Matrix *from, int64_t index, int64_t first,
                    int64_t rows, int64_t padded, float scale, float *to) {
    const Matrix source = *from; /* a copy, which the stores cannot alias */
    int64_t size = head->args->head_size, width = head->width;
    for (int64_t row = 0; row < rows; row++) {
        const void *x = element_at(matrix_row(&source, first + row), source.dtype, index * size);
        for (int64_t d = 0; d < width; d += LANES)
            vec_store(to + row * width + d, scale * vec_read(x, source.dtype, d, size, 0));
    }
    memset(to + rows * width, 0, (padded - rows) * width * sizeof *to);
}

void attention_store(const Head *head, const Matrix *to, int64_t index, int64_t first, int64_t rows,
                     const float *factors, const float *from) {
    const Matrix target = *to;
    int64_t size = head->args->head_size, width = head->width;
    for (int64_t row = 0; row < rows; row++) {
        void *y = element_at(matrix_row(&target, first + row), target.dtype, index * size);
        float factor = factors ? factors[row] : 1;
        for (int64_t d = 0; d < width; d += LANES)
            vec_write(y, target.dtype, d, size, factor * vec_load(from + row * width + d));
    }
}

void attention_transpose(const Head *head, int64_t rows, const float *from, float *to) {
    int64_t width = head->width;
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t d = 0; d < width; d += LANES) {
            Vec square[LANES];
#pragma GCC unroll 16
            for (int64_t i = 0; i < LANES; i++)
                square[i] = vec_load(from + (row + i) * width + d);
            transpose(square);
#pragma GCC unroll 16
            for (int64_t i = 0; i < LANES; i++)
                vec_store(to + (d + i) * TILE_QUERIES + row, square[i]);
        }
    }
}

void attention_reverse_bias(const Head *head, float *to) {
    int64_t count = bias_count(head->args);
    if (!head->args->bias) return;
    memset(to, 0, bias_room(head->args) * sizeof *to);
    for (int64_t i = 0; i < count; i++)
        to[BIAS_MARGIN + i] = head->args->bias[head->head * count + count - 1 - i];
}

void attention_masks(const Tile *tile, Masks *masks) {
    const Head *head = tile->head;
    if (head->args->dropout.p == 0) return;
    *masks = (Masks){0};
    for (int64_t i = 0; i < range_size(tile->queries); i++) {
        int64_t query = head->query_start + tile->queries.first + i;
        DropoutRow row = dropout_row(&head->args->dropout, query, head->head);
        masks->word0[i] = row.word0;
        masks->word1[i] = row.word1;
        masks->threshold = row.threshold;
        masks->growth = row.growth;
    }
}

/* GROUP rows of out (+)= a b, where b and out share their row stride. */
typedef struct {
    const float *a, *b;
    float *out;
    int64_t a_row_stride, a_depth_stride, stride, depth;
} Strip;

INLINE void multiply_vectors(Strip strip, int64_t col, int64_t vectors, bool adds) {
    Vec sums[GROUP][MOST_VECTORS];
    UNROLLED for (int64_t i = 0; i < GROUP; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            const float *old = strip.out + i * strip.stride + col + j * LANES;
            sums[i][j] = adds ? vec_load(old) : vec_splat(0);
        }
    }
    const float *a = strip.a, *b = strip.b + col;
    for (int64_t d = 0; d < strip.depth; d++, a += strip.a_depth_stride, b += strip.stride) {
        UNROLLED for (int64_t i = 0; i < GROUP; i++) {
            UNROLLED for (int64_t j = 0; j < vectors; j++) {
                sums[i][j] += a[i * strip.a_row_stride] * vec_load(b + j * LANES);
            }
        }
    }
    UNROLLED for (int64_t i = 0; i < GROUP; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            vec_store(strip.out + i * strip.stride + col + j * LANES, sums[i][j]);
        }
    }
}

/* A single vector has too few sums in flight, so none is left over where that can be helped. */
INLINE void multiply(Strip strip, Range cols, bool adds) {
    for (int64_t col = cols.first; col < cols.end;) {
        int64_t left = (cols.end - col) / LANES;
        int64_t vectors = left == MOST_VECTORS + 1 ? 2 : min64(left, MOST_VECTORS);
        if (vectors == 1) multiply_vectors(strip, col, 1, adds);
        if (vectors == 2) multiply_vectors(strip, col, 2, adds);
        if (vectors == 3) multiply_vectors(strip, col, 3, adds);
        if (vectors > 3) multiply_vectors(strip, col, MOST_VECTORS, adds);
        col += vectors * LANES;
    }
}

/* The tile's queries, counted within it, that see any of a group of keys. */
INLINE Range queries_seeing(const Tile *tile, int64_t key) {
    const Head *head = tile->head;
    int64_t level = key - position_of(head, tile->queries.first);
    int64_t count = min64(GROUP, head->keys - key);
    return (Range){max64(0, level - reach_ahead(head->args)),
                   min64(range_size(tile->queries), level + count + reach_behind(head->args))};
}

void attention_score(const Tile *tile, const float *by_key, const float *columns, float *scores) {
    int64_t width = tile->head->width;
    for (int64_t key = tile->keys.first; key < tile->keys.end; key += GROUP) {
        Range seeing = queries_seeing(tile, key);
        if (seeing.end <= seeing.first) continue;
        Strip strip = {by_key + key * width,
                       columns,
                       scores + (key - tile->keys.first) * TILE_QUERIES,
                       width,
                       1,
                       TILE_QUERIES,
                       tile->head->args->head_size};
        multiply(strip, (Range){seeing.first / LANES * LANES, round_up(seeing.end, LANES)}, false);
    }
}

void attention_sum_keys(const Tile *tile, const float *weights, const float *by_key,
                        float *by_query) {
    int64_t width = tile->head->width;
    for (int64_t i = 0; i < range_size(tile->queries); i += GROUP) {
        Range seen = keys_seen(tile->head, tile->queries.first + i, GROUP, tile->keys);
        if (seen.end <= seen.first) continue;
        Strip strip = {weights + (seen.first - tile->keys.first) * TILE_QUERIES + i,
                       by_key + seen.first * width,
                       by_query + i * width,
                       1,
                       TILE_QUERIES,
                       width,
                       range_size(seen)};
        multiply(strip, (Range){0, width}, true);
    }
}

void attention_sum_queries(const Tile *tile, const float *weights, const float *by_query,
                           float *by_key) {
    int64_t width = tile->head->width;
    for (int64_t key = tile->keys.first; key < tile->keys.end; key += GROUP) {
        Range seeing = queries_seeing(tile, key);
        if (seeing.end <= seeing.first) continue;
        Strip strip = {weights + (key - tile->keys.first) * TILE_QUERIES + seeing.first,
                       by_query + seeing.first * width,
                       by_key + key * width,
                       TILE_QUERIES,
                       1,
                       width,
                       range_size(seeing)};
        multiply(strip, (Range){0, width}, true);
    }
}
