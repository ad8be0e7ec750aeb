/* Feeds libFuzzer's inputs to one of the targets in targets.lua. Most of each parser is Lua, so the
 * lines that it runs count as coverage too. */
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "bind/bind.h"

#ifndef LUATRAIN_ROOT
#define LUATRAIN_ROOT "."
#endif

enum { COUNTERS = 1 << 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

__attribute__((section("__libfuzzer_extra_counters"), used)) static uint8_t counters[COUNTERS];

static void count_line(lua_State *L, lua_Debug *line) {
    (void)L;
    static unsigned before;
    unsigned now = (unsigned)line->currentline * 40503U;
    uint8_t *counter = &counters[(now ^ before) % COUNTERS];
    if (*counter < UINT8_MAX) ++*counter;
    before = now >> 1;
}

static void check(lua_State *L, int status) {
    if (status == 0) return;
    (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static lua_State *L;
    if (!L) {
        L = luaL_newstate();
        luaL_openlibs(L);
        bind_preload(L);
        check(L, luaL_loadfile(L, LUATRAIN_ROOT "/spec/fuzz/start.lua"));
        lua_pushstring(L, LUATRAIN_ROOT);
        check(L, lua_pcall(L, 1, 1, 0));
        lua_sethook(L, count_line, LUA_MASKLINE, 0);
    }
    lua_pushvalue(L, 1);
    lua_pushlstring(L, (const char *)data, size);
    check(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
