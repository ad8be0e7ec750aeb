/* The device, its stream and its memory. All kernels and copies go on one stream, so memory that
 * the allocator gets back can be handed out again at once. */
#include "kernels/cuda/runtime.cuh"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

#include "kernels/cuda/mismatch.cuh"

static __global__ void probe() {}

namespace {

/* Uploads pass through pinned memory, so that the host need not wait for them. */
constexpr int STAGES = 16;
constexpr size_t STAGE_BYTES = 4 << 20;

#define SETTING_AT_START(id, name, on) on,

struct {
    cudaStream_t stream;
    bool settings[GPU_SETTING_COUNT] = {GPU_SETTINGS(SETTING_AT_START)};
    GpuWatch watch;
    volatile int *fault_on_host;
    int *fault;
    char *stages;
    cudaEvent_t stage_free[STAGES];
    int stage, capability;
    size_t staged;
    GpuScratch scratch;
    std::atomic<uint64_t> call; /* see current_call */
    uint64_t calls;
    char failure[512], name[256];
} gpu;

void number_call() {
    gpu.call.store(++gpu.calls, std::memory_order_relaxed);
}

/* While one of these lives, the watchdog knows that the host is in CUDA. They may nest. */
struct Call {
    bool nested = gpu.call != 0;
    Call() { number_call(); }
    ~Call() { gpu.call.store(nested ? ++gpu.calls : 0, std::memory_order_relaxed); }
};

template <auto function, class... Arguments> auto watched(Arguments... arguments) {
    Call call;
    return function(arguments...);
}

/* The working memory goes back once the launches are made, as any tensor's may. */
template <auto kernel, class Args> KernelError run_kernel(Stream stream, const Args *args) {
    KernelError error = watched<kernel>(stream, args);
    gpu.scratch.give_back();
    return error;
}

bool is_pending(cudaError_t status) {
    if (status == cudaErrorNotReady) cudaGetLastError(); /* or the next launch might report it */
    return status == cudaErrorNotReady;
}

bool wait_for_stream() {
    using Clock = std::chrono::steady_clock;
    for (auto start = Clock::now();;) {
        number_call(); /* to ask again is not to be blocked */
        cudaError_t status = cudaStreamQuery(gpu.stream);
        if (!is_pending(status)) return cuda_note(status, "a kernel");
        if (Clock::now() - start < std::chrono::milliseconds(50)) continue;
        KernelError reason = gpu.watch ? gpu.watch() : nullptr;
        if (reason) return cuda_fail("waiting for the GPU", reason);
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

KernelError synchronize(Stream) {
    static const char *const faults[] = {
        nullptr, "an index or a token id is outside its table", "a target is beyond the vocabulary",
        "the sequences do not cover the queries, or do not fit in the keys"};
    if (wait_for_stream() && *gpu.fault_on_host != FAULT_NONE) {
        cuda_fail("an earlier op on the GPU", faults[*gpu.fault_on_host]);
        *gpu.fault_on_host = FAULT_NONE;
    }
    return cuda_outcome();
}

bool next_stage() {
    if (!CUDA(cudaEventRecord(gpu.stage_free[gpu.stage], gpu.stream))) return false;
    gpu.stage = (gpu.stage + 1) % STAGES;
    gpu.staged = 0;
    cudaError_t status = cudaEventQuery(gpu.stage_free[gpu.stage]);
    return is_pending(status) ? wait_for_stream() : cuda_note(status, "an upload");
}

KernelError upload(Stream, void *device, const void *host, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        if (gpu.staged == STAGE_BYTES && !next_stage()) break;
        size_t some = std::min(bytes - done, STAGE_BYTES - gpu.staged);
        char *stage = gpu.stages + gpu.stage * STAGE_BYTES + gpu.staged;
        memcpy(stage, (const char *)host + done, some);
        if (!CUDA(cudaMemcpyAsync((char *)device + done, stage, some, cudaMemcpyHostToDevice,
                                  gpu.stream)))
            break;
        gpu.staged += divide_up(some, 256) * 256;
        done += some;
    }
    return cuda_outcome();
}

/* It waits first, as a copy to pageable memory would not notice NCCL's errors. */
KernelError download(Stream stream, void *host, const void *device, size_t bytes) {
    KernelError error = synchronize(stream);
    if (error || bytes == 0) return error;
    if (CUDA(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, gpu.stream)))
        CUDA(cudaStreamSynchronize(gpu.stream));
    return cuda_outcome();
}

void *reserve(size_t bytes) {
    void *segment = nullptr;
    if (cudaMalloc(&segment, bytes) == cudaSuccess) return segment;
    cudaGetLastError(); /* or the next launch would report it */
    return nullptr;
}

void unreserve(void *segment, size_t) {
    if (wait_for_stream()) CUDA(cudaFree(segment));
}

KernelError count(int *devices) {
    *devices = 0; /* a failure leaves it unwritten */
    cudaError_t status = cudaGetDeviceCount(devices);
    if (status != cudaErrorNoDevice) cuda_note(status, "starting CUDA");
    cudaGetLastError();
    return cuda_outcome();
}

KernelError uuid(int index, char bytes[GPU_UUID_BYTES]) {
    cudaDeviceProp properties;
    if (CUDA(cudaGetDeviceProperties(&properties, index)))
        memcpy(bytes, properties.uuid.bytes, GPU_UUID_BYTES);
    return cuda_outcome();
}

/* Asking about a kernel loads it, which shows whether the GPU can run this build's code. */
bool open_device(int index, size_t *free_bytes) {
    cudaDeviceProp properties;
    cudaFuncAttributes attributes;
    size_t total = 0;
    if (!CUDA(cudaGetDeviceProperties(&properties, index))) return false;
    snprintf(gpu.name, sizeof gpu.name, "%s", properties.name);
    gpu.capability = 10 * properties.major + properties.minor;
    if (properties.major < 8) return cuda_fail(gpu.name, "luatrain needs compute capability 8.0");
    bool ok =
        CUDA(cudaSetDevice(index)) &&
        cuda_note(cudaFuncGetAttributes(&attributes, (const void *)probe), gpu.name) &&
        CUDA(cudaStreamCreateWithFlags(&gpu.stream, cudaStreamNonBlocking)) &&
        CUDA(cudaHostAlloc((void **)&gpu.stages, STAGES * STAGE_BYTES, cudaHostAllocDefault)) &&
        CUDA(cudaHostAlloc((void **)&gpu.fault_on_host, sizeof(int), cudaHostAllocMapped)) &&
        CUDA(cudaHostGetDevicePointer((void **)&gpu.fault, (void *)gpu.fault_on_host, 0));
    for (cudaEvent_t &event : gpu.stage_free)
        ok = ok && CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    if (ok) *gpu.fault_on_host = FAULT_NONE;
    return ok && cuda_start_blas() && CUDA(cudaMemGetInfo(free_bytes, &total));
}

KernelError open(int index, GpuScratch scratch, Stream *stream, const char **name,
                 size_t *free_bytes) {
    gpu.scratch = scratch;
    open_device(index, free_bytes);
    *stream = (Stream)gpu.stream;
    *name = gpu.name;
    return cuda_outcome();
}

#define KERNEL_ENTRY(name, Args) run_kernel<cuda_##name, Args>,
const Backend backend = {watched<reserve>,     watched<unreserve>,   watched<upload>,
                         watched<download>,    watched<synchronize>, watched<cuda_load>,
                         KERNELS(KERNEL_ENTRY)};

} // namespace

cudaStream_t cuda_stream() {
    return gpu.stream;
}

bool cuda_setting(GpuSetting setting) {
    return gpu.settings[setting];
}

int cuda_capability() {
    return gpu.capability;
}

int *cuda_fault() {
    return gpu.fault;
}

bool cuda_fail(const char *call, const char *reason) {
    if (!gpu.failure[0])
        snprintf(gpu.failure, sizeof gpu.failure, "%.*s: %s", (int)strcspn(call, "("), call,
                 reason);
    return false;
}

bool cuda_note(cudaError_t status, const char *call) {
    if (status == cudaSuccess) return true;
    std::string mismatch = explain_mismatch(status, gpu.capability);
    return cuda_fail(call, mismatch.empty() ? cudaGetErrorString(status) : mismatch.c_str());
}

KernelError cuda_outcome() {
    static char message[sizeof gpu.failure];
    if (!gpu.failure[0]) return nullptr;
    memcpy(message, gpu.failure, sizeof message);
    gpu.failure[0] = '\0';
    return message;
}

float *cuda_scratch(int64_t floats) {
    void *memory = nullptr;
    KernelError error = gpu.scratch.take(floats * sizeof(float), &memory);
    if (error) cuda_fail("a kernel's working space", error);
    return (float *)memory;
}

#define TEXT_OF(number) #number
#define VERSION_TEXT(number) TEXT_OF(number)

extern "C" __attribute__((visibility("default"))) const CudaModule *luatrain_cuda() {
    static const CudaModule module = {
        "CUDA runtime " VERSION_TEXT(CUDART_VERSION) ", cuBLAS",
        count,
        uuid,
        open,
        [](GpuSetting setting, bool on) { gpu.settings[setting] = on; },
        [](GpuWatch watch) { gpu.watch = watch; },
        [] { return gpu.call.load(std::memory_order_relaxed); },
        cuda_compile,
        cudnn_status,
        &backend};
    return &module;
}
