/* The job as a whole: its start and end, and how long a rank waits for the others. */
#ifndef LUATRAIN_DIST_WORLD_H
#define LUATRAIN_DIST_WORLD_H

#include <mpi.h>
#include <stdint.h>

#include "core/error.h"

typedef struct {
    int rank, size;
    bool running;  /* MPI is in use */
    bool one_host; /* the same on every rank */
    /* Messages keep their order within a channel, so each kind of traffic has its own. */
    MPI_Comm collective_channel, direct_channel, busy_channel;
} World;

const World *world(void);

/* Starts MPI if a launcher made several ranks. A second call does nothing. */
bool world_start(Error *error);

/* Every rank calls this, with no transfer in flight. */
void world_stop(void);

/* Ends every rank's process. Any thread may call it, without the lock. */
_Noreturn void world_abort(int status);

/* A background thread also calls MPI, so each call is made with this lock held. */
void world_lock(void);
void world_unlock(void);

/* Seconds on a clock that never goes back. */
double world_now(void);

/* Seconds that a wait may pass without progress. */
double world_time_limit(void);
void world_set_time_limit(double seconds);

/* While a rank is patient its own waits do not count, and it keeps telling the others that
 * theirs do not. Returns the old setting. */
bool world_set_patient(bool patient);

/* Whether this rank is patient, or another has said so since the last call with this counter.
 * Needs the lock. */
bool world_has_excuse(int64_t *seen);

#endif
