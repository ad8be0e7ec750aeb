/* Collectives for a GPU's memory, through NCCL. Waiting for one only orders the device's streams.
 * The watchdog keeps the time limit. */
#include <stdlib.h>

#include "core/gpu.h"
#include "dist/collectives.h"
#include "dist/watchdog.h"
#include "dist/world.h"

typedef struct Team Team;
struct Team {
    Team *next;
    GpuTeam *joined;
    bool direct;
    int size, members[];
};

static const NcclModule *nccl;
static Team *teams;

/* The first member makes NCCL's id, and MPI takes it to the others. */
static bool share_id(const Group *group, bool direct, char id[GPU_ID_BYTES], Error *error) {
    KernelError failure = group->rank == 0 ? nccl->new_id(id) : NULL;
    if (failure) return error_set(error, "%s", failure);
    static Transfer transfer; /* after a failure, MPI may still hold it */
    transfer = (Transfer){
        .kind = TRANSFER_BROADCAST, .group = *group, .dtype = DTYPE_U8, .count = GPU_ID_BYTES};
    transfer.whole = id;
    if (direct) {
        transfer.kind = group->rank == 0 ? TRANSFER_SEND : TRANSFER_RECEIVE;
        transfer.peer = 1 - group->rank;
    }
    return host_collectives.start(&transfer, error) && host_collectives.wait(&transfer, error);
}

static GpuTeam *find_team(const Group *group, bool direct, Error *error) {
    static char id[GPU_ID_BYTES];
    size_t bytes = group->size * sizeof(int);
    for (Team *team = teams; team; team = team->next)
        if (team->direct == direct && team->size == group->size &&
            memcmp(team->members, group->members, bytes) == 0)
            return team->joined;
    if (!nccl) nccl = gpu_nccl(error);
    if (!nccl || !share_id(group, direct, id, error)) return NULL;
    gpu_cuda(error)->watch(nccl->check);
    watchdog_start(gpu_cuda(error), nccl);
    Team *team = malloc(sizeof *team + bytes);
    watchdog_set_stage(direct ? STAGE_PAIRING : STAGE_JOINING);
    KernelError failure =
        team ? nccl->join(id, group->size, group->rank, &team->joined) : "out of memory";
    watchdog_set_stage(STAGE_OUTSIDE);
    if (failure) {
        free(team);
        error_set(error, "%s", failure);
        return NULL;
    }
    *team = (Team){.next = teams, .joined = team->joined, .direct = direct, .size = group->size};
    memcpy(team->members, group->members, bytes);
    teams = team;
    return team->joined;
}

/* Each direction between two ranks has a team, so that a send never queues behind another call. */
static bool start(Transfer *transfer, Error *error) {
    static const GpuCall calls[] = {[TRANSFER_ALL_REDUCE] = GPU_ALL_REDUCE,
                                    [TRANSFER_REDUCE_SCATTER] = GPU_REDUCE_SCATTER,
                                    [TRANSFER_ALL_GATHER] = GPU_ALL_GATHER,
                                    [TRANSFER_BROADCAST] = GPU_BROADCAST,
                                    [TRANSFER_SEND] = GPU_SEND,
                                    [TRANSFER_RECEIVE] = GPU_RECEIVE};
    static int pair[2];
    Group group = transfer->group;
    bool sends = transfer->kind == TRANSFER_SEND,
         direct = sends || transfer->kind == TRANSFER_RECEIVE;
    if (direct) {
        pair[!sends] = world()->rank;
        pair[sends] = group.members[transfer->peer];
        group = (Group){.size = 2, .rank = !sends, .members = pair};
    }
    GpuTeam *team = find_team(&group, direct, error);
    if (!team) return false;
    GpuTransfer call = {calls[transfer->kind],
                        (int)transfer->op,
                        direct ? sends : transfer->peer,
                        group.size,
                        transfer->dtype,
                        transfer->count,
                        transfer->whole,
                        transfer->part};
    GpuTicket *ticket = NULL;
    watchdog_set_stage(STAGE_STARTING);
    KernelError failure = nccl->start(team, &call, transfer->stream, &ticket);
    watchdog_set_stage(STAGE_OUTSIDE);
    transfer->state = ticket;
    return !failure || error_set(error, "%s", failure);
}

static bool wait(Transfer *transfer, Error *error) {
    watchdog_set_stage(STAGE_WAITING);
    KernelError failure = transfer->state ? nccl->finish(transfer->state, transfer->stream) : NULL;
    watchdog_set_stage(STAGE_OUTSIDE);
    transfer->state = NULL;
    return !failure || error_set(error, "%s", failure);
}

static bool is_done(Transfer *transfer) {
    Error unused;
    watchdog_set_stage(STAGE_WAITING);
    bool done = !transfer->state || nccl->is_done(transfer->state);
    watchdog_set_stage(STAGE_OUTSIDE);
    return done && wait(transfer, &unused);
}

const Collectives gpu_collectives = {.start = start, .is_done = is_done, .wait = wait};

bool gpu_collectives_check(Error *error) {
    KernelError failure = teams ? nccl->check() : NULL;
    return !failure || error_set(error, "%s", failure);
}

void gpu_collectives_drain(void) {
    watchdog_set_stage(STAGE_WAITING);
    if (teams) nccl->drain();
    watchdog_set_stage(STAGE_OUTSIDE);
}

void gpu_collectives_stop(void) {
    watchdog_set_stage(STAGE_LEAVING);
    if (teams) nccl->leave();
    watchdog_set_stage(STAGE_OUTSIDE);
}
