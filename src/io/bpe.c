/* Builds a BPE vocabulary's tables. */
#include <string.h>
#include <xxhash.h>

#include "io/bpe_tables.h"

static size_t table_mask(size_t entries) {
    size_t size = 16;
    while (size < 2 * entries)
        size *= 2;
    return size - 1;
}

Text bpe_piece(const Bpe *bpe, size_t id) {
    if (id >= bpe->piece_count) return (Text){"", 0};
    size_t start = id > 0 ? bpe->ends[id - 1] : 0;
    return (Text){bpe->bytes + start, bpe->ends[id] - start};
}

static uint32_t *find_slot(const Bpe *bpe, Text piece) {
    for (size_t at = XXH3_64bits(piece.bytes, piece.size);; at++) {
        uint32_t *slot = &bpe->slots[at & bpe->slot_mask];
        if (*slot == 0) return slot;
        Text held = bpe_piece(bpe, *slot - 1);
        if (held.size == piece.size && memcmp(held.bytes, piece.bytes, piece.size) == 0)
            return slot;
    }
}

int64_t bpe_id(const Bpe *bpe, Text piece) {
    return (int64_t)*find_slot(bpe, piece) - 1;
}

static bool add_pieces(Bpe *bpe, const BpeSpec *spec) {
    size_t total = 0;
    for (size_t id = 0; id < spec->piece_count; id++)
        total += spec->pieces[id].size;
    bpe->slot_mask = table_mask(spec->piece_count);
    bpe->bytes = malloc(total + 1);
    bpe->ends = calloc(spec->piece_count + 1, sizeof *bpe->ends);
    bpe->slots = calloc(bpe->slot_mask + 1, sizeof *bpe->slots);
    if (!bpe->bytes || !bpe->ends || !bpe->slots) return false;
    for (size_t id = 0, end = 0; id < spec->piece_count; id++) {
        Text piece = spec->pieces[id];
        memcpy(bpe->bytes + end, piece.bytes, piece.size);
        bpe->ends[bpe->piece_count++] = end += piece.size;
        if (piece.size > 0) *find_slot(bpe, piece) = (uint32_t)id + 1;
    }
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = (uint32_t)bpe_id(bpe, (Text){&(char){(char)byte}, 1});
    return true;
}

static int64_t joined_id(const Bpe *bpe, Text left, Text right) {
    char *joined = malloc(left.size + right.size + 1);
    if (!joined) return -1;
    memcpy(joined, left.bytes, left.size);
    memcpy(joined + left.size, right.bytes, right.size);
    int64_t id = bpe_id(bpe, (Text){joined, left.size + right.size});
    free(joined);
    return id;
}

static bool add_merges(Bpe *bpe, const BpeSpec *spec, Error *error) {
    bpe->merge_count = spec->merge_count;
    bpe->merge_mask = table_mask(spec->merge_count);
    bpe->merges = calloc(bpe->merge_mask + 1, sizeof *bpe->merges);
    if (!bpe->merges) return error_set(error, "out of memory");
    for (size_t i = 0; i < spec->merge_count; i++) {
        const Text *pair = spec->merges + 2 * i;
        int64_t left = bpe_id(bpe, pair[0]), right = bpe_id(bpe, pair[1]);
        int64_t merged = joined_id(bpe, pair[0], pair[1]);
        if (left < 0 || right < 0 || merged < 0)
            return error_set(error, "merge %zu has a token that is not in the vocabulary", i + 1);
        *bpe_find_merge(bpe, (uint32_t)left, (uint32_t)right) =
            (Merge){(uint32_t)left, (uint32_t)right, (uint32_t)i + 1, (uint32_t)merged};
    }
    return true;
}

static bool add_patterns(Bpe *bpe, const BpeSpec *spec, Error *error) {
    for (int i = 0; spec->patterns[i]; i++) {
        int code = 0;
        size_t offset = 0;
        bpe->patterns[i] =
            pcre2_compile((PCRE2_SPTR)spec->patterns[i], PCRE2_ZERO_TERMINATED,
                          PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF, &code, &offset, NULL);
        if (!bpe->patterns[i]) {
            PCRE2_UCHAR reason[200];
            pcre2_get_error_message(code, reason, sizeof reason);
            return error_set(error, "its pattern is not valid: %s", (char *)reason);
        }
        pcre2_jit_compile(bpe->patterns[i], PCRE2_JIT_COMPLETE); /* without it, only slower */
    }
    return true;
}

Bpe *bpe_new(const BpeSpec *spec, Error *error) {
    Bpe *bpe = calloc(1, sizeof *bpe);
    error_set(error, "out of memory");
    if (bpe && add_pieces(bpe, spec) && add_merges(bpe, spec, error) &&
        add_patterns(bpe, spec, error)) {
        bpe->whole_words = spec->whole_words;
        return bpe;
    }
    bpe_free(bpe);
    return NULL;
}

void bpe_free(Bpe *bpe) {
    if (!bpe) return;
    bpe_free_workers(bpe);
    for (int i = 0; bpe->patterns[i]; i++)
        pcre2_code_free(bpe->patterns[i]);
    free(bpe->bytes);
    free(bpe->ends);
    free(bpe->slots);
    free(bpe->merges);
    free(bpe);
}
