/* What text files need beyond their bytes: patterns of names, unpacking, and encodings. */
#include <archive.h>
#include <errno.h>
#include <glob.h>
#include <iconv.h>
#include <string.h>
#include <uchardet.h>
#include <zlib.h>

#include "bind/bind.h"
#include "bind/io.h"

#define STREAM "luatrain.Stream"
#define DECODER "luatrain.Decoder"

enum { MOST_BYTES = 1 << 24, BUFFER_BYTES = 1 << 17, MOST_GROWTH = 12 /* TSCII's */ };

/* libarchive does not check gzip's checksum, so it gets its bytes through zlib, which does. */
typedef struct {
    struct archive *archive;
    gzFile file;
    char buffer[BUFFER_BYTES];
} Stream;

static int push_failure(lua_State *L, const char *reason) {
    lua_pushnil(L);
    lua_pushstring(L, reason ? reason : "it is cut off or damaged");
    return 2;
}

static la_ssize_t read_file(struct archive *archive, void *context, const void **bytes) {
    Stream *stream = context;
    int count = gzread(stream->file, stream->buffer, BUFFER_BYTES), status = Z_OK;
    gzerror(stream->file, &status);
    *bytes = stream->buffer;
    if (status == Z_OK) return count;
    archive_set_error(archive, EIO, "%s",
                      status == Z_ERRNO ? strerror(errno) : "its gzip is cut off or damaged");
    return ARCHIVE_FATAL;
}

/* open_stream(path) -> a file's bytes, unpacked; or nil and the reason */
static int bind_open_stream(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    Stream *stream = lua_newuserdata(L, sizeof *stream);
    stream->archive = NULL, stream->file = gzopen(path, "rbe");
    luaL_setmetatable(L, STREAM);
    if (!stream->file) return push_failure(L, strerror(errno));
    struct archive *archive = stream->archive = archive_read_new();
    struct archive_entry *entry = NULL;
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open(archive, stream, NULL, read_file, NULL) < 0)
        return push_failure(L, archive_error_string(archive));
    int status = archive_read_next_header(archive, &entry);
    if (status == ARCHIVE_EOF) archive_read_free(archive), stream->archive = NULL;
    return status < 0 ? push_failure(L, archive_error_string(archive)) : 1;
}

/* stream:read(bytes) -> so many, or fewer at the end; or nil and the reason */
static int bind_read(lua_State *L) {
    struct archive *archive = ((Stream *)luaL_checkudata(L, 1, STREAM))->archive;
    size_t wanted = check_integer(L, 2, "the bytes", 1, MOST_BYTES);
    char *buffer = lua_newuserdata(L, wanted);
    la_ssize_t bytes = archive ? archive_read_data(archive, buffer, wanted) : 0;
    if (bytes < 0) return push_failure(L, archive_error_string(archive));
    lua_pushlstring(L, buffer, (size_t)bytes);
    return 1;
}

/* stream:close() */
static int bind_close(lua_State *L) {
    Stream *stream = luaL_checkudata(L, 1, STREAM);
    archive_read_free(stream->archive);
    gzclose(stream->file);
    stream->archive = NULL, stream->file = NULL;
    return 0;
}

/* guess_encoding(bytes) -> iconv's name for it, or "" */
static int bind_guess_encoding(lua_State *L) {
    size_t size = 0;
    const char *bytes = luaL_checklstring(L, 1, &size);
    uchardet_t detector = uchardet_new();
    uchardet_handle_data(detector, bytes, size);
    uchardet_data_end(detector);
    lua_pushstring(L, uchardet_get_charset(detector));
    uchardet_delete(detector);
    return 1;
}

/* open_decoder(encoding) -> decoder; or nil if iconv lacks it */
static int bind_open_decoder(lua_State *L) {
    const char *name = luaL_checkstring(L, 1);
    iconv_t *decoder = lua_newuserdata(L, sizeof *decoder);
    *decoder = iconv_open("UTF-8", name);
    if ((intptr_t)*decoder == -1) return 0;
    luaL_setmetatable(L, DECODER);
    return 1;
}

/* decoder:decode(bytes, last) -> UTF-8, and how many bytes gave it: up to the first that do not
 * make a whole, valid character */
static int bind_decode(lua_State *L) {
    const iconv_t *decoder = luaL_checkudata(L, 1, DECODER);
    size_t size = 0;
    char *from = (char *)luaL_checklstring(L, 2, &size);
    int last = lua_toboolean(L, 3);
    size_t left = size, room = MOST_GROWTH * (size + 1);
    char *start = lua_newuserdata(L, room), *to = start;
    iconv(*decoder, &from, &left, &to, &room);
    if (last) iconv(*decoder, NULL, NULL, &to, &room); /* it may hold a letter, for its accent */
    lua_pushlstring(L, start, (size_t)(to - start));
    lua_pushnumber(L, (double)(size - left));
    return 2;
}

static int close_decoder(lua_State *L) {
    iconv_close(*(iconv_t *)luaL_checkudata(L, 1, DECODER));
    lua_pushnil(L);
    lua_setmetatable(L, 1);
    return 0;
}

/* glob(pattern) -> paths, in no order */
static int bind_glob(lua_State *L) {
    glob_t found = {0};
    glob(luaL_checkstring(L, 1), GLOB_NOSORT, NULL, &found);
    lua_newtable(L);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        lua_pushstring(L, found.gl_pathv[i]);
        lua_rawseti(L, -2, (int)i + 1);
    }
    globfree(&found);
    return 1;
}

void bind_texts(lua_State *L) {
    static const luaL_Reg stream[] = {
        {"read", bind_read}, {"close", bind_close}, {"__gc", bind_close}, {NULL, NULL}};
    static const luaL_Reg decoder[] = {
        {"decode", bind_decode}, {"__gc", close_decoder}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"open_stream", bind_open_stream},
                                         {"guess_encoding", bind_guess_encoding},
                                         {"open_decoder", bind_open_decoder},
                                         {"glob", bind_glob},
                                         {NULL, NULL}};
    bind_class(L, STREAM, stream);
    bind_class(L, DECODER, decoder);
    bind_register(L, functions);
}
