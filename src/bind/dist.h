/* luatrain._dist: ranks and collectives. */
#ifndef LUATRAIN_BIND_DIST_H
#define LUATRAIN_BIND_DIST_H

#include <lua.h>

int open_dist(lua_State *L);

/* Adds the functions on transfers to the table on top of the stack. */
void bind_transfers(lua_State *L);

#endif
