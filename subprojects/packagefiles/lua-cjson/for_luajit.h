/* The module defines a function that LuaJIT 2.1 already declares. */
#include <lauxlib.h>
#define luaL_setfuncs cjson_setfuncs
