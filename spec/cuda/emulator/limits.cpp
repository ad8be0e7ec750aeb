/* Breaks each limit of the stand-ins once, for emulator_spec.lua. */
#include <cublasLt.h>
#include <cublas_v2.h>
#include <nccl.h>

#include <string>

#include "spec/cuda/emulator/internal.h"

namespace {

struct Product {
    cudaDataType a = CUDA_R_32F, b = CUDA_R_32F, c = CUDA_R_32F;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
    int64_t m = 4, lda = 4, ldb = 4, ldc = 4, stride = 16, offset = 0;
};

struct Epilogue {
    uint32_t kind = CUBLASLT_EPILOGUE_GELU_AUX_BIAS, alignment = 16;
    int64_t bias = 256, aux_leading = 8, offset = 0;
    size_t kind_bytes = 4;
};

int try_epilogue(char *memory, cudaStream_t stream, void (*change)(Epilogue &)) {
    Epilogue e;
    change(e);
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t layout;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t best = {};
    cublasLtCreate(&handle);
    cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutInit(&layout, CUDA_R_16BF, 8, 8, 8);
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                         &e.alignment, 4);
    char *bias = e.bias ? memory + e.bias : nullptr, *aux = memory + 768;
    auto set = [&](cublasLtMatmulDescAttributes_t name, const void *value, size_t bytes) {
        return cublasLtMatmulDescSetAttribute(&product, name, value, bytes);
    };
    float one = 1, zero = 0;
    int found = 0;
    return set(CUBLASLT_MATMUL_DESC_EPILOGUE, &e.kind, e.kind_bytes) ||
           set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8) ||
           set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, &aux, 8) ||
           set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, &e.aux_leading, 8) ||
           cublasLtMatmulAlgoGetHeuristic(handle, &product, &layout, &layout, &layout, &layout,
                                          &preference, 1, &best, &found) ||
           cublasLtMatmul(handle, &product, &one, memory + e.offset, &layout, memory, &layout,
                          &zero, memory + 512, &layout, memory + 512, &layout, &best.algo, nullptr,
                          0, stream);
}

} // namespace

/* A line for each case: its name, and whether it was refused. */
EXPORTED const char *emulator_try_limits() {
    static std::string report;
    auto note = [](const char *name, int status) {
        report += std::string(name) + (status != 0 ? ": refused\n" : ": taken\n");
    };
    cudaStream_t stream = nullptr;
    cublasHandle_t blas = nullptr;
    ncclComm_t comm = nullptr;
    ncclUniqueId id;
    char *memory = nullptr, host[64] = {};
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc((void **)&memory, 1024);
    cublasCreate(&blas);
    cublasSetStream(blas, stream);
    ncclGetUniqueId(&id);
    ncclCommInitRank(&comm, 1, id, 0);

    auto launch = [&](unsigned blocks, int threads, size_t shared) {
        emulator::launch(&report, blocks, threads, shared, stream, [] {});
        return cudaGetLastError();
    };
    note("sound launch", launch(1, 1024, 48 << 10));
    note("no blocks", launch(0, 32, 0));
    note("2^31 blocks", launch(1U << 31, 32, 0));
    note("1056 threads", launch(1, 1056, 0));
    note("49 KB of shared memory unasked", launch(1, 32, 49 << 10));
    note("100 KB of shared memory",
         cudaFuncSetAttribute(&report, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
    note("a fifth device", cudaSetDevice(4));
    note("a copy past the end",
         cudaMemcpyAsync(memory + 1000, host, 64, cudaMemcpyHostToDevice, stream));
    note("a copy the wrong way", cudaMemcpyAsync(host, memory, 64, cudaMemcpyHostToDevice, stream));
    note("freeing the middle", cudaFree(memory + 256));

    auto multiply = [&](void (*change)(Product &)) {
        Product p;
        float one = 1;
        change(p);
        return cublasGemmStridedBatchedEx_64(blas, CUBLAS_OP_N, CUBLAS_OP_N, p.m, 4, 4, &one,
                                             memory + p.offset, p.a, p.lda, 0, memory, p.b, p.ldb,
                                             0, &one, memory + 512, p.c, p.ldc, p.stride, 2,
                                             p.compute, CUBLAS_GEMM_DEFAULT);
    };
    note("sound product", multiply([](Product &) {}));
    note("a negative size", multiply([](Product &p) { p.m = -1; }));
    note("a short lda", multiply([](Product &p) { p.lda = 3; }));
    note("a short ldb", multiply([](Product &p) { p.ldb = 3; }));
    note("a short ldc", multiply([](Product &p) { p.ldc = 3; }));
    note("outputs that overlap", multiply([](Product &p) { p.stride = 0; }));
    note("a misaligned factor", multiply([](Product &p) { p.offset = 2; }));
    note("factors of two types", multiply([](Product &p) { p.a = CUDA_R_16BF; }));
    note("bf16 from f32", multiply([](Product &p) { p.c = CUDA_R_16BF; }));
    note("TF32 on bf16", multiply([](Product &p) {
             p = {CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32};
         }));
    note("a misaligned workspace", cublasSetWorkspace(blas, memory + 16, 256));

    auto finish = [&](void (*change)(Epilogue &)) { return try_epilogue(memory, stream, change); };
    note("sound epilogue", finish([](Epilogue &e) { e.offset = 16; }));
    note("an attribute of the wrong size", finish([](Epilogue &e) { e.kind_bytes = 8; }));
    note("no bias", finish([](Epilogue &e) { e.bias = 0; }));
    note("a misaligned bias", finish([](Epilogue &e) { e.bias = 258; }));
    note("an odd leading dimension for GELU's input",
         finish([](Epilogue &e) { e.aux_leading = 9; }));
    note("a factor less aligned than was promised", finish([](Epilogue &e) {
             e.alignment = 256;
             e.offset = 16;
         }));

    note("sound reduction", ncclAllReduce(memory, memory, 8, ncclFloat32, ncclSum, comm, stream));
    note("buffers that overlap",
         ncclAllReduce(memory, memory + 4, 8, ncclFloat32, ncclSum, comm, stream));
    note("a host buffer", ncclAllGather(host, memory, 8, ncclFloat32, comm, stream));
    note("a root outside", ncclBroadcast(memory, memory, 8, ncclFloat32, 1, comm, stream));
    note("a send to oneself", ncclSend(memory, 8, ncclFloat32, 0, comm, stream));
    note("a rank outside", ncclCommInitRank(&comm, 1, id, 1));
    return report.c_str();
}
