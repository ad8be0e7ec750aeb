#include "bind/bind.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void bind_register(lua_State *L, const luaL_Reg *functions) {
    for (; functions->name; functions++) {
        lua_pushstring(L, functions->name);
        lua_pushcclosure(L, functions->func, 1);
        lua_setfield(L, -2, functions->name);
    }
}

void bind_class(lua_State *L, const char *type, const luaL_Reg *methods) {
    luaL_newmetatable(L, type);
    bind_register(L, methods);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}

void bind_rename(lua_State *L, int index) {
    lua_pushvalue(L, index);
    lua_replace(L, lua_upvalueindex(1));
}

void bind_error(lua_State *L, const char *format, ...) {
    Error error;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    const char *name = lua_tostring(L, lua_upvalueindex(1));
    lua_pushfstring(L, "%s%s%s", name ? name : "", name ? ": " : "", error.message);
    lua_error(L);
    abort(); /* lua_error does not return, but is not declared so */
}

int bind_failure(lua_State *L, const Error *error) {
    lua_pushnil(L);
    lua_pushstring(L, error->message);
    return 2;
}

double check_number(lua_State *L, int index, const char *what, double low, double high) {
    if (lua_type(L, index) != LUA_TNUMBER)
        bind_error(L, "%s must be a number, not %s", what, luaL_typename(L, index));
    double value = lua_tonumber(L, index);
    if (!(value >= low && value <= high))
        bind_error(L, "%s must be from %.16g to %.16g, not %.16g", what, low, high, value);
    return value;
}

int64_t check_integer(lua_State *L, int index, const char *what, int64_t low, int64_t high) {
    double value = check_number(L, index, what, (double)low, (double)high);
    if (value != floor(value)) bind_error(L, "%s must be a whole number, not %.16g", what, value);
    return value >= (double)high ? high : (int64_t)value;
}

int check_choice(lua_State *L, int index, const char *what, const char *const *names) {
    const char *given = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : NULL;
    for (int i = 0; given && names[i]; i++)
        if (strcmp(given, names[i]) == 0) return i;
    const char *shown = given ? given : luaL_typename(L, index);
    luaL_Buffer list;
    luaL_buffinit(L, &list);
    for (int i = 0; names[i]; i++) {
        luaL_addstring(&list, i == 0 ? "" : names[i + 1] ? ", " : " or ");
        luaL_addstring(&list, names[i]);
    }
    luaL_pushresult(&list);
    bind_error(L, "%s must be %s, not %s", what, lua_tostring(L, -1), shown);
}
