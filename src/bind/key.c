/* Keys for the random generator. */
#include <xxhash.h>

#include "bind/bind.h"
#include "bind/core.h"

/* key(...) -> a hash of strings and numbers that a Lua number holds exactly */
static int bind_key(lua_State *L) {
    uint64_t hash = 0;
    for (int i = 1; i <= lua_gettop(L); i++) {
        if (lua_type(L, i) == LUA_TNUMBER) {
            double number = lua_tonumber(L, i) + 0.0; /* so that -0 is 0 */
            hash = XXH64(&number, sizeof number, hash);
        } else {
            size_t length = 0;
            const char *text = luaL_checklstring(L, i, &length);
            hash = XXH64(text, length, hash);
        }
    }
    lua_pushnumber(L, (double)(hash % MAX_EXACT_INTEGER));
    return 1;
}

void bind_keys(lua_State *L) {
    static const luaL_Reg functions[] = {{"key", bind_key}, {NULL, NULL}};
    bind_register(L, functions);
}
