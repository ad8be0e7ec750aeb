/* Devices, instruction sets, threads and memory figures. */
#include <omp.h>

#include "bind/check.h"
#include "bind/core.h"
#include "kernels/cpu/isa.h"

enum { MAX_THREADS = 1024 };

static void set_number(lua_State *L, const char *name, double value) {
    lua_pushnumber(L, value);
    lua_setfield(L, -2, name);
}

/* describe_device(name?) -> name, variant, fast_bf16 */
static int bind_describe_device(lua_State *L) {
    const Device *device = check_device(L, 1);
    lua_pushstring(L, device->name);
    lua_pushstring(L, device->variant);
    lua_pushboolean(L, device->fast_bf16);
    return 3;
}

/* use_device(name) */
static int bind_use_device(lua_State *L) {
    set_default_device(check_device(L, 1));
    return 0;
}

/* synchronize(name?) */
static int bind_synchronize(lua_State *L) {
    const Device *device = check_device(L, 1);
    check_kernel(L, device->backend->synchronize(device->stream));
    return 0;
}

/* isas() -> names, fastest first */
static int bind_isas(lua_State *L) {
    lua_newtable(L);
    const CpuIsa *isas = cpu_isas();
    for (int i = 0; isas[i].name; i++) {
        lua_pushstring(L, isas[i].name);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

/* use_isa(name) */
static int bind_use_isa(lua_State *L) {
    Error error;
    if (!device_use_isa(luaL_checkstring(L, 1), &error)) bind_error(L, "%s", error.message);
    return 0;
}

/* threads(count?) -> count */
static int bind_threads(lua_State *L) {
    if (!lua_isnoneornil(L, 1))
        omp_set_num_threads((int)check_integer(L, 1, "the count", 1, MAX_THREADS));
    lua_pushinteger(L, omp_get_max_threads());
    return 1;
}

/* memory(device?) -> { used, peak, reserved, system_calls } */
static int bind_memory(lua_State *L) {
    const Allocator *allocator = &check_device(L, 1)->allocator;
    lua_newtable(L);
    set_number(L, "used", (double)allocator->used);
    set_number(L, "peak", (double)allocator->peak);
    set_number(L, "reserved", (double)allocator->reserved);
    set_number(L, "system_calls", (double)allocator->system_calls);
    return 1;
}

/* trim(device?) */
static int bind_trim(lua_State *L) {
    Device *device = check_device(L, 1);
    allocator_trim(&device->allocator, device->backend);
    return 0;
}

void bind_devices(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"describe_device", bind_describe_device},
        {"use_device", bind_use_device},
        {"synchronize", bind_synchronize},
        {"isas", bind_isas},
        {"use_isa", bind_use_isa},
        {"threads", bind_threads},
        {"memory", bind_memory},
        {"trim", bind_trim},
        {NULL, NULL},
    };
    bind_register(L, functions);
}
