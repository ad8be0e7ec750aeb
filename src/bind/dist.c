/* The job's start and end, its time limit, and strings as tensors, which can travel. */
#include "bind/dist.h"

#include <math.h>

#include "bind/check.h"
#include "dist/collectives.h"
#include "dist/world.h"

/* start() -> rank, size; or nil and the reason */
static int bind_start(lua_State *L) {
    Error error;
    if (!world_start(&error)) return bind_failure(L, &error);
    lua_pushinteger(L, world()->rank);
    lua_pushinteger(L, world()->size);
    return 2;
}

/* drain(); waits for the transfers between GPUs */
static int bind_drain(lua_State *L) {
    (void)L;
    gpu_collectives_drain();
    return 0;
}

/* stop() */
static int bind_stop(lua_State *L) {
    (void)L;
    world_stop();
    return 0;
}

/* abort(status) */
static int bind_abort(lua_State *L) {
    world_abort((int)check_integer(L, 1, "the status", 0, UINT8_MAX));
}

/* time_limit(seconds?) -> seconds */
static int bind_time_limit(lua_State *L) {
    if (!lua_isnoneornil(L, 1))
        world_set_time_limit(check_number(L, 1, "the seconds", 0.1, INFINITY));
    lua_pushnumber(L, world_time_limit());
    return 1;
}

/* set_patient(boolean) -> the old setting */
static int bind_set_patient(lua_State *L) {
    lua_pushboolean(L, world_set_patient(lua_toboolean(L, 1)));
    return 1;
}

/* from_string(text) -> a u8 vector on the cpu */
static int bind_from_string(lua_State *L) {
    size_t bytes = 0;
    const char *text = luaL_checklstring(L, 1, &bytes);
    const Tensor *tensor = push_tensor(L, device_cpu(), DTYPE_U8, 1, &(int64_t){(int64_t)bytes});
    const Device *cpu = device_cpu();
    check_kernel(L, cpu->backend->upload(cpu->stream, tensor_data(tensor), text, bytes));
    return 1;
}

/* to_string(tensor) -> its bytes */
static int bind_to_string(lua_State *L) {
    const Tensor *tensor = check_contiguous(L, 1);
    const Device *device = tensor_device(tensor);
    size_t bytes = (size_t)(tensor_count(tensor) * dtype_size(tensor->dtype));
    char *text = lua_newuserdata(L, bytes);
    check_kernel(L, device->backend->download(device->stream, text, tensor_data(tensor), bytes));
    lua_pushlstring(L, text, bytes);
    return 1;
}

int open_dist(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"start", bind_start},
        {"drain", bind_drain},
        {"stop", bind_stop},
        {"abort", bind_abort},
        {"time_limit", bind_time_limit},
        {"set_patient", bind_set_patient},
        {"from_string", bind_from_string},
        {"to_string", bind_to_string},
        {NULL, NULL},
    };
    lua_newtable(L);
    bind_register(L, functions);
    bind_transfers(L);
    return 1;
}
