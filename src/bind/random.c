/* Filling a tensor from the counter-based generator. */
#include <float.h>

#include "bind/check.h"
#include "bind/core.h"

/* random(out, key, first, normal, offset, scale) -> out */
static int bind_random(lua_State *L) {
    const Tensor *out = check_output(L, 1);
    Device *device = tensor_device(out);
    RandomArgs args = {.count = tensor_count(out), .normal = lua_toboolean(L, 4)};
    args.out = check_elements(L, out, "the output", device, DTYPE_F32, args.count);
    args.key = check_key(L, 2);
    args.first = check_integer(L, 3, "the first draw", 0, MAX_EXACT_INTEGER);
    args.offset = (float)check_number(L, 5, "the offset", -FLT_MAX, FLT_MAX);
    args.scale = (float)check_number(L, 6, "the scale", -FLT_MAX, FLT_MAX);
    LAUNCH(L, device, random, &args);
    lua_settop(L, 1);
    return 1;
}

void bind_randoms(lua_State *L) {
    static const luaL_Reg functions[] = {{"random", bind_random}, {NULL, NULL}};
    bind_register(L, functions);
}
