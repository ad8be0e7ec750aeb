/* Starts Lua and runs a script. */
#include <lualib.h>
#include <stdio.h>

#include "bind/bind.h"

int main(int argc, char **argv) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    bind_preload(L);
    lua_newtable(L);
    for (int i = 0; i < argc; i++) {
        lua_pushstring(L, argv[i]);
        lua_rawseti(L, -2, i - 1);
    }
    lua_setglobal(L, "arg");
    int failed = luaL_dostring(L, "package.path = 'lua/?.lua;lua/?/init.lua;' .. package.path "
                                  "dofile(arg[0])");
    if (failed) (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return failed;
}
