#include "core/allocator.h"

#include <stdlib.h>

/* AddressSanitizer cannot see inside a segment unless it is told what is in use. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define GUARD_BYTES 64
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#define GUARD_BYTES 0
#endif

enum {
    ALIGNMENT = 256,
    SEGMENT_UNIT = 2 << 20,
    SMALLEST_SEGMENT = 16 << 20,
    LARGEST_SHARED_SEGMENT = 512 << 20,
    FITS_COMPARED = 64, /* bounds the search when a bin is long */
};

static size_t block_size(size_t bytes) {
    size_t units = (bytes + GUARD_BYTES + ALIGNMENT - 1) / ALIGNMENT;
    return (units > 0 ? units : 1) * ALIGNMENT;
}

static int bin_of(size_t bytes) {
    return 63 - __builtin_clzll(bytes);
}

static void bin_add(Allocator *allocator, Block *block) {
    Block **bin = &allocator->bins[bin_of(block->bytes)];
    block->free = true;
    block->previous = NULL;
    block->next = *bin;
    if (*bin) (*bin)->previous = block;
    *bin = block;
}

static void bin_remove(Allocator *allocator, Block *block) {
    Block **link =
        block->previous ? &block->previous->next : &allocator->bins[bin_of(block->bytes)];
    *link = block->next;
    if (block->next) block->next->previous = block->previous;
    block->free = false;
}

/* Whether a block of this size would take pages that nothing has touched yet. */
static bool reaches_new_pages(const Block *block, size_t size) {
    return block->untouched > block->bytes - size;
}

/* The smallest that fits, among those that add nothing to the process's memory if there are any. */
static Block *best_fit(const Allocator *allocator, size_t size) {
    Block *best = NULL, *fresh = NULL;
    for (int bin = bin_of(size); bin < ALLOCATOR_BINS && !best; bin++) {
        int fits = 0;
        for (Block *block = allocator->bins[bin]; block && fits < FITS_COMPARED;
             block = block->next) {
            if (block->bytes < size) continue;
            if (reaches_new_pages(block, size)) {
                if (!fresh || block->bytes - block->untouched > fresh->bytes - fresh->untouched)
                    fresh = block;
            } else if (!best || block->bytes < best->bytes) {
                best = block;
            }
            fits++;
        }
    }
    return best ? best : fresh;
}

static void split(Allocator *allocator, Block *block, size_t size) {
    Block *rest = block->bytes > size ? malloc(sizeof *rest) : NULL;
    size_t untouched = block->untouched;
    block->untouched = 0;
    if (!rest) return;
    *rest = (Block){.data = block->data + size,
                    .bytes = block->bytes - size,
                    .before = block,
                    .after = block->after};
    rest->untouched = untouched < rest->bytes ? untouched : rest->bytes;
    if (rest->after) rest->after->before = rest;
    block->after = rest;
    block->bytes = size;
    bin_add(allocator, rest);
}

static void absorb(Block *block, Block *after) {
    block->bytes += after->bytes;
    block->untouched = after->untouched;
    block->after = after->after;
    if (block->after) block->after->before = block;
    free(after);
}

Block *allocator_take(Allocator *allocator, size_t bytes) {
    Block *block = best_fit(allocator, block_size(bytes));
    if (!block || (allocator->unpooled && block->bytes != block_size(bytes))) return NULL;
    bin_remove(allocator, block);
    split(allocator, block, block_size(bytes));
    allocator->used += block->bytes;
    if (allocator->used > allocator->peak) allocator->peak = allocator->used;
    ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
    return block;
}

bool allocator_grow(Allocator *allocator, const Backend *backend, size_t bytes) {
    Block *block = malloc(sizeof *block);
    if (!block) return false;
    /* Segments double as the total grows: few large ones waste less at their ends. */
    size_t needed = (block_size(bytes) + SEGMENT_UNIT - 1) / SEGMENT_UNIT * SEGMENT_UNIT;
    size_t size = allocator->reserved;
    if (size < SMALLEST_SEGMENT) size = SMALLEST_SEGMENT;
    if (size > LARGEST_SHARED_SEGMENT) size = LARGEST_SHARED_SEGMENT;
    if (allocator->unpooled) size = needed = block_size(bytes);
    char *data = size > needed ? backend->reserve(size) : NULL;
    if (!data) {
        size = needed;
        data = backend->reserve(size);
    }
    if (!data) {
        free(block);
        return false;
    }
    *block = (Block){.data = data, .bytes = size, .untouched = size};
    bin_add(allocator, block);
    allocator->reserved += size;
    allocator->system_calls++;
    return true;
}

void allocator_give(Allocator *allocator, Block *block) {
    ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
    allocator->used -= block->bytes;
    Block *before = block->before, *after = block->after;
    if (after && after->free) {
        bin_remove(allocator, after);
        absorb(block, after);
    }
    if (before && before->free) {
        bin_remove(allocator, before);
        absorb(before, block);
        block = before;
    }
    bin_add(allocator, block);
}

void allocator_trim(Allocator *allocator, const Backend *backend) {
    for (int bin = 0; bin < ALLOCATOR_BINS; bin++) {
        for (Block *block = allocator->bins[bin], *next = NULL; block; block = next) {
            next = block->next;
            if (block->before || block->after) continue;
            bin_remove(allocator, block);
            ASAN_UNPOISON_MEMORY_REGION(block->data, block->bytes);
            backend->unreserve(block->data, block->bytes);
            allocator->reserved -= block->bytes;
            free(block);
        }
    }
}
