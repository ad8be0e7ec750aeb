/* The fields of one record of CSV or TSV, by libcsv. */
#include <csv.h>
#include <stdbool.h>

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

/* split_csv(record, separator, quote?, trim?) -> fields; or nil and "open" if it ends within
 * quotation marks, or "stray". With `trim`, spaces around a field are not part of it, and a
 * quotation mark within an unquoted field is text. */
static int bind_split_csv(lua_State *L) {
    size_t size = 0, at = 0;
    const char *text = luaL_checklstring(L, 1, &size);
    bool trim = lua_toboolean(L, 4);
    struct csv_parser csv;
    csv_init(&csv, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&csv, luaL_checkstring(L, 2)[0]);
    csv_set_quote(&csv, lua_isstring(L, 3) ? (unsigned char)lua_tostring(L, 3)[0] : NO_QUOTE);
    csv_set_term_func(&csv, never);
    csv_set_space_func(&csv, trim ? NULL : never);
    csv.entry_size = size + 1; /* it never has to grow, so Lua can own it */
    csv.entry_buf = lua_newuserdata(L, csv.entry_size);
    lua_createtable(L, 2, 0);
    while ((at += csv_parse(&csv, text + at, size - at, on_field, NULL, L)) < size && trim &&
           !csv.quoted) {
        csv_set_opts(&csv, 0);
        at += csv_parse(&csv, text + at, 1, on_field, NULL, L);
        csv_set_opts(&csv, CSV_STRICT | CSV_STRICT_FINI);
    }
    if (at == size && csv_fini(&csv, on_field, NULL, L) == 0) return 1;
    lua_pushnil(L);
    lua_pushstring(L, at == size ? "open" : "stray");
    return 2;
}

void bind_csv(lua_State *L) {
    static const luaL_Reg functions[] = {{"split_csv", bind_split_csv}, {NULL, NULL}};
    bind_register(L, functions);
}
