/* A caching allocator: best fit within large segments, which it splits and joins again.
 * Its records live in host memory, so it serves any device. */
#ifndef LUATRAIN_CORE_ALLOCATOR_H
#define LUATRAIN_CORE_ALLOCATOR_H

#include "kernels/backend.h"

typedef struct Block Block;
struct Block {
    char *data;
    size_t bytes;
    size_t untouched; /* bytes at its end that have never been handed out */
    bool free;
    Block *before, *after;  /* neighbours within the segment */
    Block *previous, *next; /* in its bin, while free */
};

enum { ALLOCATOR_BINS = 64 };

typedef struct {
    Block *bins[ALLOCATOR_BINS]; /* free blocks, by the logarithm of their size */
    size_t used, peak, reserved; /* bytes */
    int64_t system_calls;        /* segments ever asked of the back end */
    bool unpooled; /* each block is a segment of its own, so that a memory checker sees its end */
} Allocator;

/* A block from the segments already held, or NULL. */
Block *allocator_take(Allocator *allocator, size_t bytes);

/* Adds a segment in which `bytes` fit. */
bool allocator_grow(Allocator *allocator, const Backend *backend, size_t bytes);

void allocator_give(Allocator *allocator, Block *block);

/* Returns every unused segment to the back end. */
void allocator_trim(Allocator *allocator, const Backend *backend);

#endif
