/* Counted references to a device's memory. A storage can be lazy: it has a size but, for now,
 * no memory. Views of it stay valid, and work again once it is filled. */
#ifndef LUATRAIN_CORE_STORAGE_H
#define LUATRAIN_CORE_STORAGE_H

#include "core/device.h"

typedef struct {
    Device *device;
    Block *block; /* NULL while lazy */
    size_t bytes;
    int64_t references;
    int64_t version; /* rises with each write in place */
    int64_t pins;    /* transfers in flight, each with a reference; none may outlive the memory */
} Storage;

/* A lazy storage with one reference, or NULL. */
Storage *storage_new(Device *device, size_t bytes);

Storage *storage_retain(Storage *storage);
void storage_release(Storage *storage);

/* Gives it memory, with undefined contents, from what the allocator already holds. */
bool storage_fill_cached(Storage *storage);

/* The same, but asks the system if it must. */
bool storage_fill(Storage *storage, Error *error);

void storage_drop(Storage *storage);

#endif
