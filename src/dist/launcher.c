#include "dist/launcher.h"

#include <limits.h>
#include <stdlib.h>

int launcher_number(const char *name, int fallback) {
    const char *text = getenv(name);
    if (!text) return fallback;
    char *end = NULL;
    long value = strtol(text, &end, 10);
    return end != text && value >= 0 && value <= INT_MAX ? (int)value : fallback;
}

bool launcher_has_peers(void) {
    int size = launcher_number("OMPI_COMM_WORLD_SIZE", launcher_number("PMI_SIZE", 0));
    return size > 0 ? size > 1 : getenv("PMIX_RANK") != NULL;
}

bool launcher_is_one_host(void) {
    return launcher_number("OMPI_COMM_WORLD_SIZE", 0) ==
           launcher_number("OMPI_COMM_WORLD_LOCAL_SIZE", -1);
}
