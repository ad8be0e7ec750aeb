/* A BPE vocabulary's hash tables, which its builder and its encoder share. */
#ifndef LUATRAIN_IO_BPE_TABLES_H
#define LUATRAIN_IO_BPE_TABLES_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "io/bpe.h"

#define NO_ID UINT32_MAX

typedef struct {
    uint32_t left, right;
    uint32_t rank; /* from 1; 0 marks a free slot */
    uint32_t merged;
} Merge;

typedef struct Worker Worker;

struct Bpe {
    char *bytes;
    size_t *ends, piece_count;
    uint32_t *slots; /* id + 1 of the piece that hashes there, or 0 */
    Merge *merges;
    size_t slot_mask, merge_mask, merge_count;
    uint32_t byte_ids[256];
    pcre2_code *patterns[BPE_MOST_PATTERNS + 1];
    bool whole_words;
    Worker *workers; /* one a thread, made on first use */
    int worker_count;
};

/* The pair's slot, or the free one where it would go. */
static inline Merge *bpe_find_merge(const Bpe *bpe, uint32_t left, uint32_t right) {
    size_t at = (((uint64_t)left << 32 | right) * 0x9e3779b97f4a7c15U) >> 32;
    for (;; at++) {
        Merge *merge = &bpe->merges[at & bpe->merge_mask];
        if (merge->rank == 0 || (merge->left == left && merge->right == right)) return merge;
    }
}

void bpe_free_workers(Bpe *bpe);

#endif
