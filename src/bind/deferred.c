#include "bind/deferred.h"

#include "bind/core.h"

enum { HELD = 4 };

static bool fuses = true;

static struct {
    Storage *held[HELD]; /* the result first, which is NULL if no sum is waiting */
    DropoutArgs sum;
    bool is_map; /* alone, a plain sum runs as the map that it came as */
    MapArgs map;
} waiting;

/* Ends the wait, once the launch is made. */
static void finish(lua_State *L, KernelError error) {
    for (int i = 0; i < HELD; i++) {
        if (waiting.held[i]) storage_release(waiting.held[i]);
        waiting.held[i] = NULL;
    }
    check_kernel(L, error);
}

void deferred_run(lua_State *L) {
    if (!waiting.held[0]) return;
    Device *device = waiting.held[0]->device;
    scratch_prepare(L, device);
    finish(L, waiting.is_map ? device->backend->map(device->stream, &waiting.map)
                             : device->backend->dropout(device->stream, &waiting.sum));
}

void deferred_before_reading(lua_State *L, const Storage *storage) {
    if (storage == waiting.held[0]) deferred_run(L);
}

void deferred_before_changing(lua_State *L, const Storage *storage) {
    for (int i = 0; i < HELD; i++)
        if (storage == waiting.held[i]) deferred_run(L);
}

static bool defer(lua_State *L, const DropoutArgs *sum, const MapArgs *map,
                  const Tensor *const tensors[HELD]) {
    if (!fuses || tensor_count(tensors[0]) == 0) return false;
    for (int i = 0; i < HELD; i++)
        if (tensors[i] && tensors[i]->storage->pins > 0) return false; /* a transfer may write it */
    deferred_run(L);
    for (int i = 0; i < HELD; i++)
        waiting.held[i] = tensors[i] ? storage_retain(tensors[i]->storage) : NULL;
    waiting.sum = *sum;
    waiting.is_map = map != NULL;
    if (map) waiting.map = *map;
    return true;
}

static bool as_rows(const Tensor *tensor, const Tensor *like, Matrix *rows) {
    return tensor && tensor->rank >= 2 && dtype_is_float(tensor->dtype) &&
           tensor_same_shape(tensor, like) && tensor_matrix(tensor, rows);
}

bool deferred_add(lua_State *L, const MapArgs *args, const Tensor *a, const Tensor *b,
                  const Tensor *out) {
    DropoutArgs sum = {0};
    return as_rows(a, out, &sum.residual) && as_rows(b, out, &sum.x) &&
           as_rows(out, out, &sum.out) && defer(L, &sum, args, (const Tensor *[HELD]){out, a, b});
}

bool deferred_dropout(lua_State *L, const DropoutArgs *args, const Tensor *x,
                      const Tensor *residual, const Tensor *row_ids, const Tensor *out) {
    return defer(L, args, NULL, (const Tensor *[HELD]){out, x, residual, row_ids});
}

/* A view of the result could only be made by reading it, so the storage tells. */
bool deferred_makes(const Tensor *x, Matrix *rows) {
    if (x->storage == waiting.held[0]) *rows = waiting.sum.out;
    return x->storage == waiting.held[0];
}

void deferred_launch_norm(lua_State *L, const Tensor *x, NormArgs *args) {
    Device *device = tensor_device(x);
    if (x->storage != waiting.held[0]) {
        LAUNCH(L, device, norm, args);
        return;
    }
    args->sum = waiting.sum;
    scratch_prepare(L, device);
    finish(L, device->backend->norm(device->stream, args));
}

/* fusions(on?) -> whether kernels that do two ops at once are used */
static int bind_fusions(lua_State *L) {
    if (!lua_isnoneornil(L, 1)) fuses = lua_toboolean(L, 1);
    lua_pushboolean(L, fuses);
    return 1;
}

void bind_deferred(lua_State *L) {
    static const luaL_Reg functions[] = {{"fusions", bind_fusions}, {NULL, NULL}};
    bind_register(L, functions);
}
