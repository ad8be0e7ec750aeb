/* The time limit for transfers between GPUs. The main thread cannot keep it, as any call into CUDA
 * or NCCL may block behind a stuck transfer. So the world's background thread does. */
#ifndef LUATRAIN_DIST_WATCHDOG_H
#define LUATRAIN_DIST_WATCHDOG_H

#include "kernels/gpu.h"

/* What the main thread is doing in the NCCL module. */
typedef enum {
    STAGE_OUTSIDE,
    STAGE_WAITING, /* blocks only behind a transfer, or behind kernels */
    STAGE_JOINING, /* this and the rest may wait for other ranks themselves */
    STAGE_PAIRING,
    STAGE_STARTING,
    STAGE_LEAVING,
} WatchdogStage;

void watchdog_start(const CudaModule *cuda, const NcclModule *nccl);
void watchdog_set_stage(WatchdogStage stage);

/* Ends the job if it has been stuck for the time limit. Call it often, without the world's lock. */
void watchdog_check(void);

#endif
