/* Shares a host's cores among its ranks. */
#ifndef LUATRAIN_DIST_CORES_H
#define LUATRAIN_DIST_CORES_H

#include <stdbool.h>

/* Unless the user asked for a binding, replaces mpirun's with this rank's share of the cores.
 * Returns whether the process may now run on more of them than when it started. */
bool cores_take_share(void);

/* One for each physical core that is this rank's to use, within its control group's quota. */
int cores_thread_count(void);

#endif
