#include "core/storage.h"

#include <stdlib.h>

Storage *storage_new(Device *device, size_t bytes) {
    Storage *storage = malloc(sizeof *storage);
    if (storage) *storage = (Storage){.device = device, .bytes = bytes, .references = 1};
    return storage;
}

Storage *storage_retain(Storage *storage) {
    storage->references++;
    return storage;
}

void storage_release(Storage *storage) {
    if (--storage->references > 0) return;
    storage_drop(storage);
    free(storage);
}

bool storage_fill_cached(Storage *storage) {
    if (!storage->block)
        storage->block = allocator_take(&storage->device->allocator, storage->bytes);
    return storage->block != NULL;
}

static bool grow(Storage *storage) {
    Device *device = storage->device;
    return allocator_grow(&device->allocator, device->backend, storage->bytes) &&
           storage_fill_cached(storage);
}

bool storage_fill(Storage *storage, Error *error) {
    Device *device = storage->device;
    if (storage_fill_cached(storage) || grow(storage)) return true;
    allocator_trim(&device->allocator, device->backend);
    if (grow(storage)) return true;
    return error_set(error,
                     "out of memory on %s: a tensor needs %.1f MB more, and tensors hold %.1f MB. "
                     "Use a smaller --batch_size with a larger --grad_accum, or a smaller model.",
                     device->name, (double)storage->bytes / 1e6,
                     (double)device->allocator.used / 1e6);
}

void storage_drop(Storage *storage) {
    if (storage->block) allocator_give(&storage->device->allocator, storage->block);
    storage->block = NULL;
}
