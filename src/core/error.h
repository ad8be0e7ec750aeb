/* How code below the bindings reports a failure: it fills an Error and returns false or NULL. */
#ifndef LUATRAIN_CORE_ERROR_H
#define LUATRAIN_CORE_ERROR_H

#include <stdbool.h>

typedef struct {
    char message[1024];
} Error;

/* Always returns false. */
bool error_set(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
