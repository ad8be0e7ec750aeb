/* Makes sound and unsound calls of whichever cuDNN loads, and tells which were taken. */
#include "spec/cuda/emulator/cudnn_descriptors.h"

#include "kernels/cuda/attention_cudnn_graph.cuh"

namespace {

std::string outcomes;

void record(const char *name, bool taken) {
    outcomes += name + std::string(taken ? ": taken\n" : ": refused\n");
}

bool takes_tensor(Sizes strides, bool aligned) {
    Descriptors all;
    Sizes sizes = {1, 1, 8, 8};
    Descriptor made = all.create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    all.set(made, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    all.set(made, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes.data(), sizes.size());
    all.set(made, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.data(), strides.size());
    all.set(made, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, FIRST_ID);
    if (aligned) all.set(made, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, ALIGNMENT_BYTES);
    all.finalize(made);
    return all.ok();
}

void try_planning(cudnnHandle_t handle) {
    record("sound tensor", takes_tensor({64, 64, 8, 1}, true));
    record("a missing attribute", takes_tensor({64, 64, 8, 1}, false));
    record("a negative stride", takes_tensor({64, 64, -8, 1}, true));
    auto plans = [&](int64_t kv_heads, int64_t head_size, int64_t stride) {
        Problem problem = {0, 0, 1, 128, 3, kv_heads, head_size, {stride, stride, stride, stride}};
        return Plan(handle, problem).descriptor != nullptr;
    };
    record("heads that do not divide", plans(2, 32, 96));
    record("a head of 12", plans(1, 12, 96));
    record("misaligned rows", plans(1, 32, 100));
}

void try_running(cudnnHandle_t handle) {
    constexpr size_t BYTES = 128 * 32 * 2;
    Plan sound(handle, {0, 0, 1, 128, 1, 1, 32, {32, 32, 32, 32}}), *plan = &sound;
    Plan misaligned(handle, {0, 0, 1, 128, 1, 1, 32, {32, 36, 32, 32}});
    char *device = nullptr, *workspace = nullptr;
    alignas(16) static char host[BYTES];
    cudaMalloc((void **)&device, 2 * BYTES);
    cudaMalloc((void **)&workspace, plan->workspace_bytes);
    auto runs = [&](Port port, void *address, void *space) {
        void *addresses[PORTS] = {device, device, device, device};
        addresses[LOG_SUMS] = device, addresses[SCALE] = host, addresses[port] = address;
        return plan->run(handle, addresses, space).empty();
    };
    record("sound call", runs(K, device + 16, workspace));
    record("a misaligned tensor", runs(K, device + 8, workspace));
    record("a short tensor", runs(OUT, device + BYTES + 16, workspace));
    record("a missing tensor", runs(V, nullptr, workspace));
    record("a tensor on the host", runs(Q, host, workspace));
    record("a scale on the device", runs(SCALE, device, workspace));
    record("a short workspace", runs(Q, device, workspace + 16));
    plan = &misaligned;
    record("misaligned rows", runs(Q, device, workspace));
}

} // namespace

EXPORTED const char *emulator_try_cudnn(bool running) {
    cudnnHandle_t handle = nullptr;
    cudaStream_t stream = nullptr;
    outcomes = load_cudnn();
    if (!outcomes.empty()) return outcomes.c_str();
    cudaStreamCreateWithFlags(&stream, 0);
    cudnn.Create(&handle);
    cudnn.SetStream(handle, stream);
    running ? try_running(handle) : try_planning(handle);
    return outcomes.c_str();
}
