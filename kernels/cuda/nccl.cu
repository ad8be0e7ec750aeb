/* Collectives through NCCL. Each team has its own stream, which events order with the kernels'. */
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <atomic>
#include <cstdio>
#include <list>
#include <vector>

#include "kernels/gpu.h"

struct GpuTeam {
    ncclComm_t comm;
    cudaStream_t stream;
    cudaEvent_t inputs_ready;
    int place; /* in `board` */
};

namespace {

static_assert(sizeof(ncclUniqueId) == GPU_ID_BYTES);

std::list<GpuTeam> teams;
std::vector<cudaEvent_t> spare_events;
char failure[512];

/* A byte for each stream: first the kernels', then the teams'. A stream sets its own while it is
 * in a wait or a transfer. The memory is not CUDA's, so it can be read while the process exits. */
constexpr int PLACES = 4096;
alignas(PLACES) volatile unsigned char board[PLACES];
unsigned char *board_on_device, last_mark[PLACES];
std::atomic<int> places;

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

bool open_board() {
    return board_on_device ||
           (OK(cudaHostRegister((void *)board, PLACES, cudaHostRegisterMapped)) &&
            OK(cudaHostGetDevicePointer((void **)&board_on_device, (void *)board, 0)));
}

/* Each mark differs from the one before, so a busy stream does not look like a stuck one. */
bool mark(int place, cudaStream_t stream) {
    last_mark[place] = last_mark[place] % 255 + 1;
    return OK(cudaMemsetAsync(board_on_device + place, last_mark[place], 1, stream));
}

bool unmark(int place, cudaStream_t stream) {
    return OK(cudaMemsetAsync(board_on_device + place, 0, 1, stream));
}

GpuProgress progress() {
    GpuProgress now = {};
    for (int place = 0; place < places; place++) {
        unsigned char seen = board[place];
        (place == 0 ? now.waiting : now.transferring) |= seen != 0;
        now.marks = now.marks * 257 + seen;
    }
    return now;
}

KernelError new_id(char id[GPU_ID_BYTES]) {
    return outcome(OK(ncclGetUniqueId((ncclUniqueId *)id)));
}

/* The stream has priority, so that a transfer need not wait for a long kernel's last block. */
KernelError join(const char id[GPU_ID_BYTES], int ranks, int rank, GpuTeam **joined) {
    GpuTeam team = {};
    int lowest = 0, highest = 0;
    team.place = (int)teams.size() + 1;
    if (team.place == PLACES) return "too many groups of ranks have used the GPU";
    if (!open_board() || !OK(cudaDeviceGetStreamPriorityRange(&lowest, &highest)) ||
        !OK(cudaStreamCreateWithPriority(&team.stream, cudaStreamNonBlocking, highest)) ||
        !OK(cudaEventCreateWithFlags(&team.inputs_ready, cudaEventDisableTiming)) ||
        !OK(ncclCommInitRank(&team.comm, ranks, *(const ncclUniqueId *)id, rank)))
        return failure;
    places = team.place + 1;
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
              mark(team->place, team->stream) && enqueue(*team, *transfer) &&
              unmark(team->place, team->stream) && OK(cudaEventRecord(done, team->stream));
    *ticket = ok ? (GpuTicket *)done : nullptr;
    return outcome(ok);
}

KernelError finish(GpuTicket *ticket, Stream compute) {
    spare_events.push_back((cudaEvent_t)ticket);
    cudaStream_t stream = (cudaStream_t)compute;
    return outcome(mark(0, stream) && OK(cudaStreamWaitEvent(stream, (cudaEvent_t)ticket, 0)) &&
                   unmark(0, stream));
}

bool is_done(GpuTicket *ticket) {
    cudaError_t status = cudaEventQuery((cudaEvent_t)ticket);
    if (status == cudaErrorNotReady) cudaGetLastError(); /* or the next launch might report it */
    return status == cudaSuccess;
}

KernelError check() {
    for (const GpuTeam &team : teams) {
        ncclResult_t state = ncclSuccess;
        cudaError_t status = cudaStreamQuery(team.stream);
        if (status == cudaErrorNotReady) cudaGetLastError();
        if ((status != cudaErrorNotReady && !note(status, "a transfer")) ||
            !OK(ncclCommGetAsyncError(team.comm, &state)) || !note(state, "a transfer"))
            return failure;
    }
    return nullptr;
}

void drain() {
    for (const GpuTeam &team : teams)
        OK(cudaStreamSynchronize(team.stream));
}

void leave() {
    for (const GpuTeam &team : teams)
        if (OK(cudaStreamSynchronize(team.stream))) OK(ncclCommDestroy(team.comm));
    teams.clear();
}

} // namespace

extern "C" __attribute__((visibility("default"))) const NcclModule *luatrain_nccl() {
    static const NcclModule module = {new_id, join,     start, finish, is_done,
                                      check,  progress, drain, leave};
    return &module;
}
