/* A transfer as a series of rounds, in each of which a rank swaps one message with each peer.
 *
 * The tensor is cut into one part a rank. A part's owner collects it, and then hands it to the
 * others. So a rank sends the least that is possible, and each sum is made once, in rank order. */
#ifndef LUATRAIN_DIST_ROUNDS_H
#define LUATRAIN_DIST_ROUNDS_H

#include "dist/collectives.h"

typedef struct {
    const Transfer *transfer;
    int64_t piece; /* the most elements in a message */
    char *inbox;   /* room for a piece from each rank */
    int64_t round, count;
} Rounds;

typedef struct {
    void *data;
    int64_t bytes;
} Message;

/* `inbox` may be shared by transfers that do not run at the same time. */
Rounds rounds_plan(const Transfer *transfer, char *inbox, int64_t inbox_bytes);

/* This round's messages, which may be empty. `peer` is a place in the group. */
Message rounds_outgoing(const Rounds *rounds, int peer);
Message rounds_incoming(const Rounds *rounds, int peer);

/* Does this rank's own work once the messages have passed, and moves to the next round. */
void rounds_finish(Rounds *rounds);

#endif
