/* Collectives through NCCL. Each team has its own stream, which events order with the kernels'. */
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstdio>
#include <list>
#include <vector>

#include "kernels/gpu.h"

struct GpuTeam {
    ncclComm_t comm;
    cudaStream_t stream;
    cudaEvent_t inputs_ready;
};

namespace {

static_assert(sizeof(ncclUniqueId) == GPU_ID_BYTES);

std::list<GpuTeam> teams;
std::vector<cudaEvent_t> spare_events;
char failure[512];

bool fail(const char *call, const char *reason, const char *detail = "") {
    snprintf(failure, sizeof failure, "%.*s: %s %s", (int)strcspn(call, "("), call, reason, detail);
    return false;
}

bool note(cudaError_t status, const char *call) {
    return status == cudaSuccess || fail(call, cudaGetErrorString(status));
}

bool note(ncclResult_t status, const char *call) {
    return status == ncclSuccess ||
           fail(call, ncclGetErrorString(status), ncclGetLastError(nullptr));
}

#define OK(call) note(call, #call)

KernelError outcome(bool ok) {
    return ok ? nullptr : failure;
}

KernelError new_id(char id[GPU_ID_BYTES]) {
    return outcome(OK(ncclGetUniqueId((ncclUniqueId *)id)));
}

/* The stream has priority, so that a transfer need not wait for a long kernel's last block. */
KernelError join(const char id[GPU_ID_BYTES], int ranks, int rank, GpuTeam **joined) {
    GpuTeam team = {};
    int lowest = 0, highest = 0;
    if (!OK(cudaDeviceGetStreamPriorityRange(&lowest, &highest)) ||
        !OK(cudaStreamCreateWithPriority(&team.stream, cudaStreamNonBlocking, highest)) ||
        !OK(cudaEventCreateWithFlags(&team.inputs_ready, cudaEventDisableTiming)) ||
        !OK(ncclCommInitRank(&team.comm, ranks, *(const ncclUniqueId *)id, rank)))
        return failure;
    *joined = &teams.emplace_back(team);
    return nullptr;
}

bool enqueue(const GpuTeam &team, const GpuTransfer &transfer) {
    static const ncclDataType_t types[] = {ncclFloat32, ncclBfloat16, ncclInt64, ncclInt32,
                                           ncclUint8};
    static const ncclRedOp_t ops[] = {ncclSum, ncclMax, ncclMin};
    ncclDataType_t type = types[transfer.dtype];
    size_t count = transfer.count, share = count / transfer.ranks;
    void *whole = transfer.whole, *part = transfer.part;
    switch (transfer.call) {
    case GPU_ALL_REDUCE:
        return OK(
            ncclAllReduce(whole, whole, count, type, ops[transfer.op], team.comm, team.stream));
    case GPU_REDUCE_SCATTER:
        return OK(
            ncclReduceScatter(whole, part, share, type, ops[transfer.op], team.comm, team.stream));
    case GPU_ALL_GATHER: return OK(ncclAllGather(part, whole, share, type, team.comm, team.stream));
    case GPU_BROADCAST:
        return OK(ncclBroadcast(whole, whole, count, type, transfer.peer, team.comm, team.stream));
    case GPU_SEND: return OK(ncclSend(whole, count, type, transfer.peer, team.comm, team.stream));
    default: return OK(ncclRecv(whole, count, type, transfer.peer, team.comm, team.stream));
    }
}

/* A wait takes an event as it is at the time of the call, so it can be recorded again at once. */
KernelError start(GpuTeam *team, const GpuTransfer *transfer, Stream compute, GpuTicket **ticket) {
    cudaEvent_t done = spare_events.empty() ? nullptr : spare_events.back();
    if (done) spare_events.pop_back();
    bool ok = (done || OK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming))) &&
              OK(cudaEventRecord(team->inputs_ready, (cudaStream_t)compute)) &&
              OK(cudaStreamWaitEvent(team->stream, team->inputs_ready, 0)) &&
              enqueue(*team, *transfer) && OK(cudaEventRecord(done, team->stream));
    *ticket = ok ? (GpuTicket *)done : nullptr;
    return outcome(ok);
}

KernelError finish(GpuTicket *ticket, Stream compute) {
    spare_events.push_back((cudaEvent_t)ticket);
    return outcome(OK(cudaStreamWaitEvent((cudaStream_t)compute, (cudaEvent_t)ticket, 0)));
}

bool is_done(GpuTicket *ticket) {
    cudaError_t status = cudaEventQuery((cudaEvent_t)ticket);
    if (status == cudaErrorNotReady) cudaGetLastError(); /* or the next launch might report it */
    return status == cudaSuccess;
}

KernelError check(bool *busy) {
    *busy = false;
    for (const GpuTeam &team : teams) {
        ncclResult_t state = ncclSuccess;
        cudaError_t status = cudaStreamQuery(team.stream);
        if (status == cudaErrorNotReady) cudaGetLastError();
        *busy = *busy || status == cudaErrorNotReady;
        if ((status != cudaErrorNotReady && !note(status, "a transfer")) ||
            !OK(ncclCommGetAsyncError(team.comm, &state)) || !note(state, "a transfer"))
            return failure;
    }
    return nullptr;
}

void leave() {
    for (const GpuTeam &team : teams)
        if (OK(cudaStreamSynchronize(team.stream))) OK(ncclCommDestroy(team.comm));
    teams.clear();
}

} // namespace

extern "C" __attribute__((visibility("default"))) const NcclModule *luatrain_nccl() {
    static const NcclModule module = {new_id, join, start, finish, is_done, check, leave};
    return &module;
}
