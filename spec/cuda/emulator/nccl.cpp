/* A stand-in for NCCL. Ranks swap their buffers as files in EMULATOR_FOLDER, so it does not share
 * MPI with the program's own threads. */
#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "spec/cuda/emulator/internal.h"

using namespace emulator;

struct ncclComm {
    std::string id;
    int ranks, rank;
    int64_t calls;
};

namespace {

using Buffers = std::vector<std::string>;

size_t size_of(ncclDataType_t type) {
    return type == ncclInt64 ? 8 : type == ncclBfloat16 ? 2 : type == ncclUint8 ? 1 : 4;
}

void hang_if(const std::string &stage) {
    while (plants(("hang at " + stage).c_str()))
        pause();
}

cudaStream_t latest; /* of the last call, which runs after all the others */

/* Every rank's bytes. All must have made the same call. */
Buffers swap(ncclComm_t comm, const std::string &call, const std::string &own) {
    std::string stem = comm->id + "-" + std::to_string(comm->calls++) + "-",
                path = stem + std::to_string(comm->rank);
    std::ofstream(path + ".new", std::ios::binary) << call << '\n' << own;
    if (rename((path + ".new").c_str(), path.c_str()) != 0) fail("cannot write to EMULATOR_FOLDER");
    Buffers all;
    for (int rank = 0; rank < comm->ranks; rank++) {
        path = stem + std::to_string(rank);
        for (int tries = 0; access(path.c_str(), F_OK) != 0; tries++, usleep(200)) {
            /* A real device goes on while its host waits, and the other rank may need that. */
            if (tries == 1000 && call == "join" && latest) cudaStreamSynchronize(latest);
            if (tries > 200000) fail("a rank never made its NCCL call");
        }
        std::ifstream file(path, std::ios::binary);
        std::string theirs;
        std::getline(file, theirs);
        if (theirs != call) fail("ranks made different NCCL calls");
        all.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    }
    return all;
}

template <class T> T fold(T a, T b, ncclRedOp_t op) {
    return op == ncclSum ? (T)(a + b) : (op == ncclMax) == (a > b) ? a : b;
}

template <class T> void combine(Buffers &all, ncclRedOp_t op) {
    for (size_t rank = 1; rank < all.size(); rank++) {
        T *total = (T *)all[0].data(), *term = (T *)all[rank].data();
        for (size_t i = 0; i < all[0].size() / sizeof(T); i++) {
            if constexpr (sizeof(T) == 2)
                total[i] = f32_to_bf16(fold(bf16_to_f32(total[i]), bf16_to_f32(term[i]), op));
            else
                total[i] = fold(total[i], term[i], op);
        }
    }
}

std::string reduced(Buffers all, ncclDataType_t type, ncclRedOp_t op) {
    if (type == ncclFloat32) combine<float>(all, op);
    if (type == ncclBfloat16) combine<uint16_t>(all, op);
    if (type == ncclInt64) combine<int64_t>(all, op);
    if (type == ncclInt32) combine<int32_t>(all, op);
    if (type == ncclUint8) combine<uint8_t>(all, op);
    return all[0];
}

/* Buffers may overlap only as in a call in place: the smaller is the rank's own slice. */
ncclResult_t exchange(const char *name, ncclComm_t comm, cudaStream_t stream, int detail,
                      const void *from, size_t sent, void *to, size_t received,
                      const std::function<std::string(Buffers)> &result) {
    const char *source = (const char *)from, *target = (const char *)to;
    if (!comm || !is_stream(stream) || (sent > 0 && !is_device(from, sent)) ||
        (received > 0 && !is_device(to, received)))
        return ncclInvalidArgument;
    bool overlaps = source < target + received && target < source + sent;
    bool in_place = sent == received  ? source == target
                    : sent > received ? target == source + comm->rank * received
                                      : source == target + comm->rank * sent;
    if (overlaps && !in_place) return ncclInvalidUsage;
    hang_if("connect");
    std::string call =
        name + std::to_string(detail) + " " + std::to_string(std::max(sent, received));
    /* A call blocks this thread, so calls on different streams must run in the order of making. */
    static cudaEvent_t previous;
    if (!previous) cudaEventCreateWithFlags(&previous, 0);
    cudaStreamWaitEvent(stream, previous, 0);
    counts.launches++;
    latest = stream;
    enqueue(stream, [=] {
        std::string bytes = result(swap(comm, call, sent > 0 ? std::string(source, sent) : ""));
        if (received > 0) memcpy(to, bytes.data(), received);
    });
    cudaEventRecord(previous, stream);
    return ncclSuccess;
}

bool is_rank(ncclComm_t comm, int rank) {
    return comm && rank >= 0 && rank < comm->ranks;
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote process exited or there was a network error"
                                     : "invalid use";
}

const char *ncclGetLastError(ncclComm_t) {
    return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    static int made;
    snprintf(id->internal, sizeof id->internal, "%d-%d", getpid(), made++);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    if (rank < 0 || rank >= nranks || !getenv("EMULATOR_FOLDER")) return ncclInvalidArgument;
    *comm = new ncclComm{std::string(getenv("EMULATOR_FOLDER")) + "/" + commId.internal, nranks,
                         rank, 0};
    hang_if("start");
    swap(*comm, "join", "");
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    hang_if("stop");
    delete comm;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *asyncError) {
    *asyncError = plants("network") ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    size_t bytes = count * size_of(datatype);
    return exchange("all_reduce", comm, stream, op, sendbuff, bytes, recvbuff, bytes,
                    [=](Buffers all) { return reduced(std::move(all), datatype, op); });
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    size_t bytes = recvcount * size_of(datatype);
    return exchange("reduce_scatter", comm, stream, op, sendbuff, bytes * comm->ranks, recvbuff,
                    bytes, [=](Buffers all) {
                        return reduced(std::move(all), datatype, op).substr(comm->rank * bytes);
                    });
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = sendcount * size_of(datatype);
    return exchange("all_gather", comm, stream, 0, sendbuff, bytes, recvbuff, bytes * comm->ranks,
                    [](const Buffers &all) {
                        std::string joined;
                        for (const std::string &part : all)
                            joined += part;
                        return joined;
                    });
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    size_t bytes = count * size_of(datatype);
    if (!is_rank(comm, root)) return ncclInvalidArgument;
    return exchange("broadcast", comm, stream, root, sendbuff, bytes, recvbuff, bytes,
                    [=](Buffers all) { return all[root]; });
}

/* These two are emulated only in a team of two, which is how the program uses them. */
ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    if (!is_rank(comm, peer) || peer == comm->rank || comm->ranks != 2) return ncclInvalidArgument;
    return exchange("to", comm, stream, peer, sendbuff, count * size_of(datatype), nullptr, 0,
                    [](const Buffers &) { return ""; });
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    if (!is_rank(comm, peer) || peer == comm->rank || comm->ranks != 2) return ncclInvalidArgument;
    return exchange("to", comm, stream, comm->rank, nullptr, 0, recvbuff, count * size_of(datatype),
                    [=](Buffers all) { return all[peer]; });
}
