/* The fields of one record of CSV or TSV, by libcsv. */
#include <csv.h>
#include <stdbool.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/io.h"

enum { NO_QUOTE = 0xFF }; /* no UTF-8 has it */

static int never(unsigned char byte) {
    (void)byte;
    return 0;
}

static void on_field(void *text, size_t size, void *L) {
    lua_pushlstring(L, text, size);
    lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
}

/* split_csv(record, separator, quote?, spaced?) -> fields; or nil and "open" if it ends within
 * quotation marks, or "stray". A quoted field is read strictly, without the spaces around it. In
 * any other, spaces and quotation marks are text, but for a space after the separator if `spaced`.
 */
static int bind_split_csv(lua_State *L) {
    size_t size = 0;
    const char *text = luaL_checklstring(L, 1, &size), *end = text + size;
    bool spaced = lua_toboolean(L, 4), stray = false;
    struct csv_parser csv;
    csv_init(&csv, 0);
    csv_set_delim(&csv, luaL_checkstring(L, 2)[0]);
    csv_set_quote(&csv, lua_isstring(L, 3) ? (unsigned char)lua_tostring(L, 3)[0] : NO_QUOTE);
    csv_set_term_func(&csv, never);
    csv.entry_size = size + 1; /* it never has to grow, so Lua can own it */
    csv.entry_buf = lua_newuserdata(L, csv.entry_size);
    lua_createtable(L, 2, 0);
    for (const char *at = text, *next = NULL; at < end && !stray; at = next) {
        if (!csv.quoted) { /* a field starts here */
            const char *first = at;
            while (*first == ' ')
                first++;
            bool quoted = (unsigned char)*first == csv.quote_char;
            csv_set_opts(&csv, quoted ? CSV_STRICT | CSV_STRICT_FINI : 0);
            csv_set_space_func(&csv, quoted ? NULL : never);
            at += spaced && at > text && *at == ' ';
        }
        next = memchr(at, csv.delim_char, end - at);
        next = next ? next + 1 : end;
        stray = at + csv_parse(&csv, at, next - at, on_field, NULL, L) < next;
    }
    if (!stray && csv_fini(&csv, on_field, NULL, L) == 0) return 1;
    lua_pushnil(L);
    lua_pushstring(L, stray ? "stray" : "open");
    return 2;
}

void bind_csv(lua_State *L) {
    static const luaL_Reg functions[] = {{"split_csv", bind_split_csv}, {NULL, NULL}};
    bind_register(L, functions);
}
