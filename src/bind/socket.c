/* The socket through which `luatrain attach` reaches a run. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "bind/bind.h"
#include "bind/io.h"
#include "io/socket.h"

#define SOCKET "luatrain.Socket"

static int *push_closed(lua_State *L) {
    int *socket = lua_newuserdata(L, sizeof *socket);
    *socket = -1;
    luaL_setmetatable(L, SOCKET);
    return socket;
}

static int push_outcome(lua_State *L, int socket) {
    if (socket >= 0) return 1;
    const char *reason = strerror(errno);
    lua_pushnil(L);
    lua_pushstring(L, reason);
    return 2;
}

static int check_socket(lua_State *L) {
    int socket = *(int *)luaL_checkudata(L, 1, SOCKET);
    if (socket < 0) bind_error(L, "the socket is closed");
    return socket;
}

/* listen(folder, name) -> socket, or nil and the reason */
static int bind_listen(lua_State *L) {
    const char *folder = luaL_checkstring(L, 1), *name = luaL_checkstring(L, 2);
    int *socket = push_closed(L);
    return push_outcome(L, *socket = socket_listen(folder, name));
}

/* connect(folder, name) -> socket, or nil and the reason */
static int bind_connect(lua_State *L) {
    const char *folder = luaL_checkstring(L, 1), *name = luaL_checkstring(L, 2);
    int *socket = push_closed(L);
    return push_outcome(L, *socket = socket_connect(folder, name));
}

/* listener:accept() -> socket, or nil if nobody waits */
static int bind_accept(lua_State *L) {
    int listener = check_socket(L), *socket = push_closed(L);
    return push_outcome(L, *socket = socket_accept(listener));
}

/* socket:send(message) -> whether it went */
static int bind_send(lua_State *L) {
    size_t bytes = 0;
    const char *message = luaL_checklstring(L, 2, &bytes);
    if (bytes == 0 || bytes > SOCKET_MESSAGE_BYTES)
        bind_error(L, "a message must have from 1 to %d bytes", SOCKET_MESSAGE_BYTES);
    lua_pushboolean(L, socket_send(check_socket(L), message, bytes));
    return 1;
}

/* socket:receive(seconds) -> the message; false if none came; nil if the other side has gone */
static int bind_receive(lua_State *L) {
    static char message[SOCKET_MESSAGE_BYTES];
    long bytes =
        socket_receive(check_socket(L), message, check_number(L, 2, "the seconds", 0, 3600));
    if (bytes > 0) lua_pushlstring(L, message, (size_t)bytes);
    if (bytes <= 0) bytes < 0 ? lua_pushboolean(L, false) : lua_pushnil(L);
    return 1;
}

/* socket:close() */
static int bind_close(lua_State *L) {
    int *socket = luaL_checkudata(L, 1, SOCKET);
    if (*socket >= 0) close(*socket);
    *socket = -1;
    return 0;
}

void bind_sockets(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"accept", bind_accept}, {"send", bind_send},  {"receive", bind_receive},
        {"close", bind_close},   {"__gc", bind_close}, {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"listen", bind_listen}, {"connect", bind_connect}, {NULL, NULL}};
    bind_class(L, SOCKET, methods);
    bind_register(L, functions);
}
