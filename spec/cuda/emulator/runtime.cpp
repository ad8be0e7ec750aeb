/* A stand-in for the CUDA runtime. Device memory starts as NaN, ends at a guard page, and can be
 * touched only while a stream's work runs. */
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <deque>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "spec/cuda/emulator/internal.h"

struct CUstream_st {
    std::deque<std::function<void()>> queue;
    int64_t given, done;
    int number;
};

struct CUevent_st {
    CUstream_st *stream;
    int64_t mark;
    int queries;
};

namespace emulator {

Counts counts;

namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 256;

std::map<char *, size_t> allocations;
std::map<const char *, size_t> pinned;
std::map<const void *, size_t> shared_limits;
std::set<cudaStream_t> streams;
cudaError_t last_error;
int running;

cudaError_t refuse(cudaError_t error) {
    return last_error = error;
}

char *page_of(char *address) {
    return address - (uintptr_t)address % PAGE;
}

void protect(int access) {
    for (auto [start, bytes] : allocations)
        mprotect(page_of(start), start - page_of(start) + bytes, access);
}

void run_to(cudaStream_t stream, int64_t mark) {
    static const int delay = setting("EMULATOR_DELAY_MS", 0);
    if (!stream || stream->done >= mark) return;
    if (running++ == 0) protect(PROT_READ | PROT_WRITE);
    while (stream->done < mark) {
        std::function<void()> work = std::move(stream->queue.front());
        stream->queue.pop_front();
        work();
        if (delay > 0 && stream->number == 1) usleep(delay * 1000);
        stream->done++;
    }
    if (--running == 0) protect(PROT_NONE);
}

template <class Ranges> bool lies_in(const Ranges &ranges, const void *address, size_t bytes) {
    auto after = ranges.upper_bound((char *)address);
    return after != ranges.begin() &&
           (const char *)address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

size_t free_bytes() {
    size_t left = (size_t)setting("EMULATOR_MEGABYTES", 80000) << 20;
    for (auto [start, bytes] : allocations)
        left -= bytes;
    return left;
}

/* CUDA_VISIBLE_DEVICES is read up to its first wrong number. */
std::vector<int> visible_devices() {
    int count = setting("EMULATOR_DEVICES", 4);
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    std::vector<int> numbers;
    std::istringstream list(chosen ? chosen : "");
    for (int number = 0; !chosen && number < count; number++)
        numbers.push_back(number);
    for (int number = 0; list >> number && number >= 0 && number < count; list.ignore())
        numbers.push_back(number);
    return numbers;
}

void on_fault(int) {
    fail(running > 0 ? "a kernel went out of bounds" : "the host touched device memory");
}

} // namespace

int setting(const char *name, int fallback) {
    return getenv(name) ? (int)strtol(getenv(name), nullptr, 10) : fallback;
}

bool tracing() {
    static const bool on = getenv("EMULATOR_TRACE");
    return on;
}

bool plants(const char *fault) {
    return getenv("EMULATOR_FAULT") && strcmp(getenv("EMULATOR_FAULT"), fault) == 0;
}

bool is_stream(cudaStream_t stream) {
    return streams.count(stream) > 0;
}

bool is_device(const void *address, size_t bytes) {
    return lies_in(allocations, address, bytes);
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
    static const int eager = setting("EMULATOR_EAGER", 0),
                     depth = setting("EMULATOR_QUEUE", INT32_MAX);
    if (!is_stream(stream)) fail("work was given to the default stream, or to none");
    if (tracing()) return;
    stream->queue.push_back(std::move(work));
    stream->given++;
    run_to(stream, stream->given - (stream->number == eager ? 0 : depth)); /* a full queue blocks */
}

void launch(const void *kernel, unsigned blocks, int threads, size_t shared, cudaStream_t stream,
            std::function<void()> body) {
    if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024) {
        refuse(cudaErrorInvalidConfiguration);
    } else if (shared > (shared_limits.count(kernel) ? shared_limits[kernel] : 48 << 10)) {
        refuse(cudaErrorInvalidValue);
    } else {
        if (threads % 32 != 0) fail("a block of part of a warp is not emulated");
        counts.launches++;
        enqueue(stream, [=] { run_grid(blocks, threads, shared, body); });
    }
}

} // namespace emulator

using namespace emulator;

EXPORTED const Counts *emulator_counts() {
    return &counts;
}

cudaError_t cudaGetLastError() {
    return std::exchange(last_error, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t error) {
    static std::string text;
    text = "error " + std::to_string(error);
    return text.c_str();
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = setting("EMULATOR_DRIVER", CUDART_VERSION); /* 0 for none */
    return cudaSuccess;
}

/* A driver serves any toolkit of its own major version. */
cudaError_t cudaGetDeviceCount(int *count) {
    if (setting("EMULATOR_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
        return refuse(cudaErrorInsufficientDriver);
    if (visible_devices().empty()) return refuse(cudaErrorNoDevice);
    *count = (int)visible_devices().size();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (signal(SIGSEGV, on_fault) == SIG_ERR) fail("cannot catch faults");
    return (size_t)device < visible_devices().size() ? cudaSuccess : refuse(cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    if (cudaError_t refusal = cudaSetDevice(device)) return refusal;
    int number = visible_devices()[device];
    *properties = {};
    properties->major = setting("EMULATOR_MAJOR", 9);
    properties->uuid.bytes[15] = (char)number;
    snprintf(properties->name, sizeof properties->name, "emulated GPU %d", number);
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    if (plants("no code")) return refuse(cudaErrorNoKernelImageForDevice);
    return plants("new PTX") ? refuse(cudaErrorUnsupportedPtxVersion) : cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = *total = free_bytes();
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (bytes > free_bytes()) return refuse(cudaErrorMemoryAllocation);
    size_t pages = (bytes + PAGE - 1) / PAGE * PAGE;
    char *mapped = (char *)mmap(nullptr, pages + PAGE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char *start = mapped + pages - bytes;
    if (!tracing()) memset(start, 0xff, std::min<size_t>(bytes, 4 << 20));
    mprotect(mapped, pages + PAGE, PROT_NONE);
    allocations[start] = bytes;
    counts.allocations++;
    *address = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    auto found = allocations.find((char *)address);
    if (found == allocations.end()) return refuse(cudaErrorInvalidValue);
    counts.waits++;
    for (cudaStream_t stream : streams) /* it may wait for any, but a caller cannot rely on that */
        if (stream->number > 1) run_to(stream, stream->given);
    madvise(page_of(found->first), found->first - page_of(found->first) + found->second,
            MADV_DONTNEED);
    allocations.erase(found); /* the range stays unreadable, so late work on it faults */
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned) {
    *address = calloc(1, bytes);
    pinned[(char *)*address] = bytes;
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *address, size_t bytes, unsigned flags) {
    if (!address || bytes == 0 || flags > 15) return refuse(cudaErrorInvalidValue);
    if (lies_in(pinned, address, 1)) return refuse(cudaErrorHostMemoryAlreadyRegistered);
    pinned[(char *)address] = bytes;
    return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) {
    *device = host;
    return flags == 0 && lies_in(pinned, host, 1) ? cudaSuccess : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    *lowest = 0;
    *highest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
    if (flags > cudaStreamNonBlocking) return refuse(cudaErrorInvalidValue);
    streams.insert(*stream = new CUstream_st{{}, 0, 0, (int)streams.size() + 1});
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (!is_stream(stream)) return refuse(cudaErrorInvalidResourceHandle);
    counts.waits++;
    if (plants("network") && streams.size() > 1) return cudaErrorNotReady;
    run_to(stream, stream->given);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return cudaStreamSynchronize(stream);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st{};
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    if (!event || !is_stream(stream)) return refuse(cudaErrorInvalidResourceHandle);
    *event = {stream, stream->given, 0};
    return cudaSuccess;
}

/* Asking again and again is a wait. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
    if (++event->queries > 1000) run_to(event->stream, event->mark);
    return !event->stream || event->stream->done >= event->mark ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    if (!event || flags != 0) return refuse(cudaErrorInvalidValue);
    if (plants(stream->number == 1 ? "event after" : "event before")) return cudaSuccess;
    enqueue(stream, [seen = *event] { run_to(seen.stream, seen.mark); });
    return cudaSuccess;
}

/* Pinned memory is read when the copy runs. A copy with pageable memory waits for the stream. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    bool up = kind == cudaMemcpyHostToDevice;
    if (is_device(to, bytes) != up || is_device(from, bytes) == up)
        return refuse(cudaErrorInvalidValue);
    if (!up && plants("host read")) memcpy(to, from, bytes);
    enqueue(stream, [=] { memcpy(to, from, bytes); });
    if (!up && tracing()) memset(to, 0, bytes);
    return lies_in(pinned, up ? from : to, bytes) ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    if (!is_device(to, bytes) && !lies_in(pinned, to, bytes)) return refuse(cudaErrorInvalidValue);
    count_library(1, counts.other_bytes, (double)bytes);
    enqueue(stream, [=] { memset(to, value, bytes); });
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > MOST_SHARED_BYTES)
        return refuse(cudaErrorInvalidValue);
    shared_limits[kernel] = value;
    return cudaSuccess;
}
