/* A growing list of token ids. */
#ifndef LUATRAIN_IO_IDS_H
#define LUATRAIN_IO_IDS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    const char *bytes;
    size_t size;
} Text;

typedef struct {
    uint32_t *ids;
    size_t count, room;
} Ids;

/* Makes room for `more`. */
static inline bool ids_reserve(Ids *list, size_t more) {
    if (list->ids && list->count + more <= list->room) return true;
    size_t room = list->count + list->count / 2 + more + 16;
    uint32_t *grown = (uint32_t *)realloc(list->ids, room * sizeof *grown);
    if (!grown) return false;
    list->ids = grown;
    list->room = room;
    return true;
}

#endif
