/* Byte-level BPE: patterns cut a text into words, and each word's bytes are merged by rank. */
#ifndef LUATRAIN_IO_BPE_H
#define LUATRAIN_IO_BPE_H

#include "core/error.h"
#include "io/ids.h"

enum { BPE_MOST_PATTERNS = 8 };

typedef struct Bpe Bpe;

typedef struct {
    const Text *pieces; /* by id; an empty one is a gap */
    size_t piece_count;
    const Text *merges; /* left, right, left, right... best first */
    size_t merge_count;
    const char *patterns[BPE_MOST_PATTERNS + 1]; /* each cuts the last one's parts further */
    bool whole_words;                            /* a word in the vocabulary is not merged up to */
} BpeSpec;

Bpe *bpe_new(const BpeSpec *spec, Error *error);
void bpe_free(Bpe *bpe);

/* Empty past the vocabulary. */
Text bpe_piece(const Bpe *bpe, size_t id);

/* -1 if it is not one token. */
int64_t bpe_id(const Bpe *bpe, Text piece);

/* Encodes the texts in parallel. With `lengths`, gives each word's bytes in place of its ids. */
bool bpe_encode(Bpe *bpe, const Text *texts, size_t count, bool lengths, Ids *results,
                Error *error);

#endif
