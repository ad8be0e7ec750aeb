/* The table of collectives that a kind of device implements. Callers check sizes and types. */
#ifndef LUATRAIN_DIST_COLLECTIVES_H
#define LUATRAIN_DIST_COLLECTIVES_H

#include "core/device.h"

typedef enum {
    TRANSFER_ALL_REDUCE,
    TRANSFER_REDUCE_SCATTER,
    TRANSFER_ALL_GATHER,
    TRANSFER_BROADCAST,
    TRANSFER_BARRIER,
    TRANSFER_SEND,
    TRANSFER_RECEIVE,
} TransferKind;

typedef enum { COMBINE_SUM, COMBINE_MAX, COMBINE_MIN } CombineOp;

typedef struct {
    int size, rank;     /* `rank` is this process's place in `members` */
    const int *members; /* ranks in the whole job */
} Group;

/* One call of a collective, among two or more ranks. It stays in place until it is done. */
typedef struct {
    TransferKind kind;
    Group group;
    CombineOp op;
    int peer; /* in the group: a broadcast's root, or the other end of a send or receive */
    DType dtype;
    int64_t count; /* elements of `whole` */
    void *whole;
    void *part; /* count / size elements: what reduce-scatter writes and all-gather reads */
    Stream stream;
    void *state; /* the implementation's */
} Transfer;

/* Ranks start their collectives in the same order, and reductions give each the same bits.
 * After a failure nothing more works, and the memory of unfinished transfers must be kept. */
typedef struct {
    bool (*start)(Transfer *transfer, Error *error);
    /* Does what work it can without waiting. */
    bool (*is_done)(Transfer *transfer);
    /* Fails after world_time_limit() seconds without progress. */
    bool (*wait)(Transfer *transfer, Error *error);
} Collectives;

/* Indexed by TransferKind, and ended by NULL. */
extern const char *const transfer_names[];

/* For tensors in the host's memory, over MPI. */
extern const Collectives host_collectives;

/* For tensors on a GPU, over NCCL. */
extern const Collectives gpu_collectives;

/* Whether NCCL has reported no failure. */
bool gpu_collectives_check(Error *error);

/* Makes the host wait for every transfer; `wait` makes only the device do so. */
void gpu_collectives_drain(void);
void gpu_collectives_stop(void);

/* Moves the host's transfers along. Any thread that holds the world's lock may call it. */
void host_collectives_advance(void);

/* Whether none is in flight. It needs the same lock. */
bool host_collectives_idle(void);

#endif
