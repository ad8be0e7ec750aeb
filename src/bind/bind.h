/* What every binding uses: registration, errors and checks of plain arguments. */
#ifndef LUATRAIN_BIND_BIND_H
#define LUATRAIN_BIND_BIND_H

#include <lauxlib.h>
#include <lua.h>
#include <stdint.h>

#include "core/error.h"

/* The largest integer that a Lua number holds exactly. */
#define MAX_EXACT_INTEGER ((int64_t)1 << 53)

/* Puts every C module into package.preload. */
void bind_preload(lua_State *L);

/* Adds functions to the table on top of the stack. Each one's errors start with its name. */
void bind_register(lua_State *L, const luaL_Reg *functions);

/* Registers a kind of userdata with these methods. */
void bind_class(lua_State *L, const char *type, const luaL_Reg *methods);

/* Makes the running function's errors start with the string at `index` from now on. */
void bind_rename(lua_State *L, int index);

/* Raises "name: message", with printf's formats. The host adds the user's line. */
_Noreturn void bind_error(lua_State *L, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns nil and the message to Lua: for failures that are not the calling code's fault. */
int bind_failure(lua_State *L, const Error *error);

/* `what` names the argument in the error. */
int64_t check_integer(lua_State *L, int index, const char *what, int64_t low, int64_t high);
double check_number(lua_State *L, int index, const char *what, double low, double high);

/* The position of a string in `names`, which ends with NULL. */
int check_choice(lua_State *L, int index, const char *what, const char *const *names);

#endif
