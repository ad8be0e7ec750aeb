#include "bind/scratch.h"

#include "bind/handle.h"

static lua_State *caller;
static Storage lent;

void scratch_prepare(lua_State *L, Device *device) {
    if (device == device_cpu()) return;
    caller = L;
    lent.device = device;
}

static void give_back(void) {
    storage_drop(&lent);
}

static KernelError take(size_t bytes, void **memory) {
    static Error error;
    give_back();
    Storage wanted = {.device = lent.device, .bytes = bytes}; /* a finalizer may run a kernel */
    if (!try_fill_storage(caller, &wanted, &error)) return error.message;
    lent = wanted;
    *memory = lent.block->data;
    return NULL;
}

const GpuScratch gpu_scratch = {take, give_back};
