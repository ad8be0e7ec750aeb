/* What text files need beyond their bytes: gzip, and encodings other than UTF-8. */
#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <zlib.h>

#include "bind/bind.h"
#include "bind/io.h"

#define STREAM "luatrain.Stream"

enum { MOST_BYTES = 1 << 24, BUFFER_BYTES = 1 << 17 };

static int push_failure(lua_State *L, const char *reason) {
    lua_pushnil(L);
    lua_pushstring(L, reason);
    return 2;
}

/* open_stream(path) -> a file's bytes, unpacked if it is gzip; or nil and the reason */
static int bind_open_stream(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    gzFile *stream = lua_newuserdata(L, sizeof(gzFile));
    *stream = NULL;
    luaL_setmetatable(L, STREAM);
    *stream = gzopen(path, "rbe");
    if (!*stream) return push_failure(L, strerror(errno));
    gzbuffer(*stream, BUFFER_BYTES);
    return 1;
}

/* stream:read(bytes) -> so many, or fewer at the end; or nil and the reason */
static int bind_read(lua_State *L) {
    gzFile stream = *(gzFile *)luaL_checkudata(L, 1, STREAM);
    unsigned wanted = (unsigned)check_integer(L, 2, "the bytes", 1, MOST_BYTES);
    if (!stream) bind_error(L, "the stream is closed");
    char *buffer = lua_newuserdata(L, wanted);
    int bytes = gzread(stream, buffer, wanted), status = Z_OK;
    gzerror(stream, &status);
    if (status == Z_ERRNO) return push_failure(L, strerror(errno));
    if (status != Z_OK || bytes < 0) return push_failure(L, "its gzip is cut off or damaged");
    lua_pushlstring(L, buffer, (size_t)bytes);
    return 1;
}

/* stream:close() */
static int bind_close(lua_State *L) {
    gzFile *stream = luaL_checkudata(L, 1, STREAM);
    if (*stream) gzclose(*stream);
    *stream = NULL;
    return 0;
}

/* to_utf8(bytes, encoding) -> text, and how many bytes gave it: up to the first that do not make a
 * whole, valid character */
static int bind_to_utf8(lua_State *L) {
    static const char *const names[] = {"UTF-16LE", "UTF-16BE",     "UTF-32LE",
                                        "UTF-32BE", "WINDOWS-1252", NULL};
    size_t size = 0;
    char *from = (char *)luaL_checklstring(L, 1, &size);
    const char *name = names[check_choice(L, 2, "the encoding", names)];
    size_t left = size, room = 3 * size;
    char *start = lua_newuserdata(L, room + 1), *to = start;
    iconv_t converter = iconv_open("UTF-8", name);
    if ((intptr_t)converter == -1) bind_error(L, "this system's iconv lacks %s", name);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    lua_pushlstring(L, start, (size_t)(to - start));
    lua_pushnumber(L, (double)(size - left));
    return 2;
}

void bind_texts(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"read", bind_read}, {"close", bind_close}, {"__gc", bind_close}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"open_stream", bind_open_stream}, {"to_utf8", bind_to_utf8}, {NULL, NULL}};
    bind_class(L, STREAM, methods);
    bind_register(L, functions);
}
