#include "dist/launcher.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <xxhash.h>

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

int launcher_local_size(void) {
    int size = launcher_number("OMPI_COMM_WORLD_LOCAL_SIZE", 1);
    return size > 0 ? size : 1;
}

pid_t launcher_process(void) {
    static const char *const names[] = {"(mpirun", "(mpiexec", "(orte", "(prte", NULL};
    for (pid_t process = getenv("OMPI_COMM_WORLD_RANK") ? getppid() : 0; process > 0;) {
        char text[256]; /* "pid (name) state parent ..." */
        (void)snprintf(text, sizeof text, "/proc/%d/stat", process);
        FILE *file = fopen(text, "re");
        if (!file) return 0;
        const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
        (void)fclose(file);
        if (!name_end || strlen(name_end) < 5) return 0;
        for (int i = 0; names[i]; i++)
            if (strstr(text, names[i])) return process;
        process = (pid_t)strtol(name_end + 4, NULL, 10);
    }
    return 0;
}

bool launcher_is_one_host(void) {
    return launcher_number("OMPI_COMM_WORLD_SIZE", 0) ==
           launcher_number("OMPI_COMM_WORLD_LOCAL_SIZE", -1);
}

/* The claim is the name of an abstract socket, which the kernel lets one process hold, and frees
 * however that ends. Nothing listens on it. */
bool launcher_claim(const void *name, size_t bytes) {
    static const char *const job[] = {"PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID", NULL};
    if (!launcher_has_peers()) return true;
    uint64_t hash = XXH64(name, bytes, geteuid());
    for (int i = 0; job[i]; i++) {
        const char *value = getenv(job[i]);
        if (value) hash = XXH64(value, strlen(value), hash);
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "luatrain-%" PRIx64, hash);
    int holder = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (holder < 0 || bind(holder, (struct sockaddr *)&address, sizeof address) == 0) return true;
    bool taken = errno == EADDRINUSE;
    close(holder);
    return !taken;
}
