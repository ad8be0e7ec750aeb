/* What the two GPU modules export. They are loaded on demand, so the program needs no toolkit. */
#ifndef LUATRAIN_KERNELS_GPU_H
#define LUATRAIN_KERNELS_GPU_H

#include "kernels/backend.h"

enum { GPU_ID_BYTES = 128, GPU_UUID_BYTES = 16 };

/* X(enumerator, name in Lua, whether it starts on). All but the first are fast paths, which
 * lua/luatrain/kernel/gpu/check.lua compares with the CPU. */
/* clang-format off */
#define GPU_SETTINGS(X) \
    X(TF32, tf32, false) X(EPILOGUES, epilogues, true) X(ALIGNED_MATMULS, aligned_matmuls, true) \
    X(TILED_ATTENTION, tiled_attention, true) X(CUDNN, cudnn, true) \
    X(SPLIT_DECODING, split_decoding, true) X(CUB, cub, true)
/* clang-format on */

#define GPU_ENUMERATOR(id, name, on) GPU_##id,
typedef enum { GPU_SETTINGS(GPU_ENUMERATOR) GPU_SETTING_COUNT } GpuSetting;
#undef GPU_ENUMERATOR

/* Asked while the host waits for the device. It returns a reason to give up, or NULL. */
typedef KernelError (*GpuWatch)(void);

/* Lends kernels their working memory from the program's allocator, one block at a time. */
typedef struct {
    KernelError (*take)(size_t bytes, void **memory); /* gives the last block back first */
    void (*give_back)(void);
} GpuScratch;

/* A text is NULL where it does not apply. */
typedef struct {
    bool built;
    const char *version; /* of the library, once it has loaded */
    const char *problem; /* why it cannot be used at all */
    const char *refusal; /* why it last refused a shape */
    int64_t plans;       /* shapes that it was asked to plan for */
    int64_t passes;      /* of attention, forward or backward, that it has run */
} CudnnStatus;

/* The symbol luatrain_cuda. A process uses one GPU. */
typedef struct {
    const char *libraries;
    KernelError (*count)(int *count);
    KernelError (*uuid)(int index, char uuid[GPU_UUID_BYTES]);
    KernelError (*open)(int index, GpuScratch scratch, Stream *stream, const char **name,
                        size_t *free_bytes);
    void (*set)(GpuSetting setting, bool on);
    void (*watch)(GpuWatch watch);
    /* A number for the call into CUDA that the host is in, or 0. Any thread may ask. */
    uint64_t (*current_call)(void);
    /* Writes machine code for the open GPU, with NVRTC. */
    KernelError (*compile)(const char *source, const char *path);
    /* Loads cuDNN, if there is one. It needs no GPU. */
    CudnnStatus (*cudnn)(void);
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

/* Where the device's streams stand, by the marks that they leave in the host's memory. */
typedef struct {
    bool transferring; /* a transfer has its inputs, and has not ended */
    bool waiting;      /* the kernels can go no further until one ends */
    uint64_t marks;    /* changes when either moves on */
} GpuProgress;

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
    KernelError (*check)(void); /* any team's failure so far */
    /* Any thread may ask. It does not call CUDA, which may be blocked. */
    GpuProgress (*progress)(void);
    void (*drain)(void); /* waits for every transfer */
    void (*leave)(void);
} NcclModule;

#endif
