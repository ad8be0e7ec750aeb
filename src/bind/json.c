/* JSON into Lua values, by yajl. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "bind/bind.h"
#include "bind/io.h"

enum { MAX_DEPTH = 200, EXACT_DIGITS = 15, NUMBER_CLASS = 2 };

/* The open arrays and objects are on Lua's stack, each object with the key that awaits its value.
 */
typedef struct {
    lua_State *L;
    yajl_handle yajl;
    const char *fed, *end; /* yajl has taken what comes before `fed` */
    const char *problem;   /* one that yajl does not see */
    const char *word;      /* what the null that it is being fed stands for */
    bool exact;
    int depth, counts[MAX_DEPTH + 1];
} Parser;

static int add_value(Parser *p) {
    if (p->depth > 0 && lua_istable(p->L, -2)) {
        lua_rawseti(p->L, -2, ++p->counts[p->depth]);
    } else if (p->depth > 0) {
        lua_rawset(p->L, -3);
    }
    return 1;
}

static int on_boolean(void *parser, int value) {
    lua_pushboolean(((Parser *)parser)->L, value);
    return add_value(parser);
}

static int on_string(void *parser, const unsigned char *text, size_t size) {
    lua_pushlstring(((Parser *)parser)->L, (const char *)text, size);
    return add_value(parser);
}

static int on_number(void *parser, const char *text, size_t size) {
    Parser *p = parser;
    if (p->exact && (size > EXACT_DIGITS || strspn(text, "0123456789") < size)) {
        lua_createtable(p->L, 1, 0);
        lua_pushlstring(p->L, text, size);
        lua_rawseti(p->L, -2, 0);
        lua_pushvalue(p->L, NUMBER_CLASS);
        lua_setmetatable(p->L, -2);
    } else {
        lua_pushnumber(p->L, strtod(text, NULL)); /* yajl and Lua end their texts with a zero */
    }
    return add_value(p);
}

static int on_null(void *parser) {
    Parser *p = parser;
    if (p->word) return on_number(p, p->word, strlen(p->word));
    lua_pushlightuserdata(p->L, NULL);
    return add_value(p);
}

static int on_open(void *parser) {
    Parser *p = parser;
    if (p->depth == MAX_DEPTH) p->problem = "it is nested more than 200 deep";
    if (p->problem) return 0;
    luaL_checkstack(p->L, LUA_MINSTACK, NULL);
    lua_newtable(p->L);
    p->counts[++p->depth] = 0;
    return 1;
}

/* Gives the table at `index` the metatable of an object, and leaves that on the stack. */
static void mark_object(lua_State *L, int index) {
    lua_createtable(L, 4, 0);
    lua_pushboolean(L, true);
    lua_rawseti(L, -2, 0);
    lua_pushvalue(L, -1);
    lua_setmetatable(L, index - 2);
}

static int on_key(void *parser, const unsigned char *text, size_t size) {
    Parser *p = parser;
    int place = ++p->counts[p->depth];
    lua_pushlstring(p->L, (const char *)text, size);
    if (!p->exact) return 1;
    if (!lua_getmetatable(p->L, -2)) mark_object(p->L, -2);
    lua_pushvalue(p->L, -2);
    lua_rawseti(p->L, -2, place);
    lua_pop(p->L, 1);
    return 1;
}

static int on_close(void *parser) {
    ((Parser *)parser)->depth--;
    return add_value(parser);
}

static int on_object_close(void *parser) {
    Parser *p = parser;
    if (p->counts[p->depth] == 0) {
        mark_object(p->L, -1);
        lua_pop(p->L, 1);
    }
    return on_close(p);
}

static bool feed(Parser *p, const char *end) {
    bool fine = yajl_parse(p->yajl, (const unsigned char *)p->fed, end - p->fed) == yajl_status_ok;
    p->fed = fine ? end : p->fed + yajl_get_bytes_consumed(p->yajl);
    return fine;
}

/* If `word` is at `start`, yajl gets `stand_in` for it. */
static bool replace(Parser *p, const char *start, const char *word, const char *stand_in) {
    if (strncmp(start, word, strlen(word)) != 0) return true;
    if (!feed(p, start)) return false;
    p->word = word, p->fed += strlen(word);
    yajl_status status = yajl_parse(p->yajl, (const unsigned char *)stand_in, strlen(stand_in));
    p->word = NULL;
    return status == yajl_status_ok;
}

static bool is_surrogate(const char *at, const char *third_digits) {
    return at[0] == '\\' && at[1] == 'u' && (at[2] | ' ') == 'd' && at[3] &&
           strchr(third_digits, at[3]);
}

/* yajl lacks Python's NaN and Infinity, refuses a tab within a string, and makes "?" of half a
 * surrogate pair. */
static bool feed_all(Parser *p) {
    bool quoted = false;
    for (const char *at = p->fed; at < p->end; at++) {
        at += strcspn(at, quoted ? "\"\\\t" : "\"NI-");
        if (at < p->fed) continue;
        if (is_surrogate(at, "89abAB") && p->end - at > 6 && is_surrogate(at + 6, "cdefCDEF")) {
            at += 7;
        } else if (is_surrogate(at, "89abcdefABCDEF")) {
            p->fed = at + 1, p->problem = "half a surrogate pair is no character";
            return false;
        } else if (*at == '\\') {
            at++;
        } else if (*at == '"') {
            quoted = !quoted;
        } else if (!(replace(p, at, "\t", "\\t") && replace(p, at, "NaN", "null") &&
                     replace(p, at, "Infinity", "null") && replace(p, at, "-Infinity", "null"))) {
            return false;
        }
    }
    if (!feed(p, p->end)) return false;
    if (quoted) p->problem = "a string never ends";
    return !quoted && yajl_complete_parse(p->yajl) == yajl_status_ok;
}

static int parse(lua_State *L) {
    Parser *p = lua_touserdata(L, 1);
    if (feed_all(p)) return 1;
    unsigned char *problem = yajl_get_error(p->yajl, 0, NULL, 0);
    lua_pushnil(L);
    lua_pushstring(L, p->problem ? p->problem : (const char *)problem);
    yajl_free_error(p->yajl, problem);
    return 2;
}

/* decode_json(text, Number?) -> a value or nil, the reason for nil, and the bytes that were taken.
 * null is a NULL userdata, and an empty object has a metatable with true at 0. Given `Number`, all
 * objects do, with their keys in order from 1; and a number that a double may spell another way is
 * a table of that class, with its text at 0. */
static int bind_decode_json(lua_State *L) {
    static const yajl_callbacks callbacks = {on_null,         on_boolean, NULL,    NULL,
                                             on_number,       on_string,  on_open, on_key,
                                             on_object_close, on_open,    on_close};
    size_t size = 0;
    const char *text = luaL_checklstring(L, 1, &size);
    Parser p = {.L = L, .fed = text, .end = text + size, .exact = lua_istable(L, NUMBER_CLASS)};
    lua_settop(L, NUMBER_CLASS);
    lua_pushcfunction(L, parse);
    lua_pushlightuserdata(L, &p);
    lua_pushvalue(L, NUMBER_CLASS);
    p.yajl = yajl_alloc(&callbacks, NULL, &p);
    yajl_config(p.yajl, yajl_dont_validate_strings, 1); /* a stored path may be any bytes */
    int status = lua_pcall(L, 2, 2, 0);
    yajl_free(p.yajl);
    if (status != 0) return lua_error(L);
    lua_pushnumber(L, (double)(p.fed - text));
    return 3;
}

void bind_json(lua_State *L) {
    static const luaL_Reg functions[] = {{"decode_json", bind_decode_json}, {NULL, NULL}};
    bind_register(L, functions);
}
