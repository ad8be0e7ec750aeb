#include "dist/watchdog.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

#include "dist/world.h"

#define LONGEST_GAP 0.05 /* seconds; a longer one means that this process was suspended */
#define STAGES (STAGE_LEAVING + 1)

/* A wait for other ranks. It is the same wait for as long as all its fields are the same. */
typedef struct {
    const char *problem; /* NULL if there is no wait */
    uint64_t marks, call, stage;
} Wait;

static const CudaModule *_Atomic cuda_module;
static const NcclModule *_Atomic nccl_module;
static _Atomic uint64_t numbered_stage; /* STAGES times a count, plus the stage */

void watchdog_start(const CudaModule *cuda, const NcclModule *nccl) {
    cuda_module = cuda;
    nccl_module = nccl;
}

void watchdog_set_stage(WatchdogStage stage) {
    numbered_stage = (numbered_stage / STAGES + 1) * STAGES + stage;
}

/* As on the CPU, a transfer may be late for any time until something waits for it. */
static Wait current_wait(void) {
    static const char unended[] = "a transfer has not ended";
    static const char *const problems[STAGES] = {[STAGE_JOINING] = "NCCL has not started",
                                                 [STAGE_PAIRING] =
                                                     "a first send and its receive have not met",
                                                 [STAGE_STARTING] = "a transfer has not started",
                                                 [STAGE_LEAVING] = "NCCL has not stopped"};
    GpuProgress device = nccl_module->progress();
    uint64_t call = cuda_module->current_call(), stage = numbered_stage;
    bool blocked = call != 0 || stage % STAGES != STAGE_OUTSIDE;
    if (device.waiting) return (Wait){.problem = unended, .marks = device.marks};
    const char *problem = problems[stage % STAGES];
    if (!problem && blocked && device.transferring) problem = unended;
    return (Wait){problem, device.marks, call, stage};
}

static bool is_excused(void) {
    static int64_t excuses_seen;
    world_lock();
    bool excused = world_has_excuse(&excuses_seen);
    world_unlock();
    return excused;
}

void watchdog_check(void) {
    static Wait last;
    static double checked, waited;
    if (!nccl_module) return;
    Wait wait = current_wait();
    double now = world_now(), limit = world_time_limit();
    bool same = wait.problem && wait.problem == last.problem && wait.marks == last.marks &&
                wait.call == last.call && wait.stage == last.stage;
    waited = same && !is_excused() ? waited + fmin(now - checked, LONGEST_GAP) : 0;
    last = wait;
    checked = now;
    if (waited <= limit) return;
    (void)fprintf(stderr,
                  "[rank %d] luatrain: %s in %g s. A rank is stuck, waits for another rank, or is "
                  "out of reach. If it is only slow, raise LUATRAIN_TIMEOUT.\n",
                  world()->rank, wait.problem, limit);
    world_abort(1);
}
