/* What the two GPU modules export. They are loaded on demand, so the program needs no toolkit. */
#ifndef LUATRAIN_KERNELS_GPU_H
#define LUATRAIN_KERNELS_GPU_H

#include "kernels/backend.h"

enum { GPU_ID_BYTES = 128 };

/* X(enumerator, name in Lua, whether it starts on). All but the first are fast paths, which
 * lua/luatrain/gpu/check.lua compares with the CPU. */
/* clang-format off */
#define GPU_SETTINGS(X) \
    X(TF32, tf32, false) X(EPILOGUES, epilogues, true) X(ALIGNED_MATMULS, aligned_matmuls, true) \
    X(TILED_ATTENTION, tiled_attention, true) X(CUDNN, cudnn, true) \
    X(SPLIT_DECODING, split_decoding, true) X(CUB, cub, true)
/* clang-format on */

#define GPU_ENUMERATOR(id, name, on) GPU_##id,
typedef enum { GPU_SETTINGS(GPU_ENUMERATOR) GPU_SETTING_COUNT } GpuSetting;
#undef GPU_ENUMERATOR

/* Asked while the host waits for the device, with the seconds since it last answered with a
 * reset. It returns a reason to give up, or NULL. */
typedef KernelError (*GpuWatch)(double *seconds);

/* The symbol luatrain_cuda. A process uses one GPU. */
typedef struct {
    const char *libraries;
    KernelError (*count)(int *count);
    KernelError (*open)(int index, Stream *stream, const char **name, size_t *free_bytes);
    void (*set)(GpuSetting setting, bool on);
    void (*watch)(GpuWatch watch);
    /* Writes machine code for the open GPU, with NVRTC. */
    KernelError (*compile)(const char *source, const char *path);
    const Backend *backend;
} CudaModule;

typedef enum {
    GPU_ALL_REDUCE,
    GPU_REDUCE_SCATTER,
    GPU_ALL_GATHER,
    GPU_BROADCAST,
    GPU_SEND,
    GPU_RECEIVE,
} GpuCall;

typedef struct {
    GpuCall call;
    int op; /* 0, 1 or 2: sum, max or min */
    int peer, ranks;
    DType dtype;
    int64_t count; /* elements of `whole` */
    void *whole, *part;
} GpuTransfer;

typedef struct GpuTeam GpuTeam;     /* a communicator, with a stream of its own */
typedef struct GpuTicket GpuTicket; /* marks the end of a transfer */

/* The symbol luatrain_nccl. */
typedef struct {
    KernelError (*new_id)(char id[GPU_ID_BYTES]);
    KernelError (*join)(const char id[GPU_ID_BYTES], int ranks, int rank, GpuTeam **team);
    /* The transfer comes after all that `compute` has been given. */
    KernelError (*start)(GpuTeam *team, const GpuTransfer *transfer, Stream compute,
                         GpuTicket **ticket);
    /* What `compute` is given from now on comes after the transfer. It frees the ticket. */
    KernelError (*finish)(GpuTicket *ticket, Stream compute);
    bool (*is_done)(GpuTicket *ticket);
    /* Any team's failure so far; `busy` tells whether a transfer is under way. */
    KernelError (*check)(bool *busy);
    void (*leave)(void);
} NcclModule;

#endif
