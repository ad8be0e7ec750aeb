/* A stand-in for cuBLAS. */
#include "spec/cuda/emulator/product.h"

using namespace emulator;

struct cublasContext {
    cudaStream_t stream;
};

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "an invalid value";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *workspace, size_t bytes) {
    return (uintptr_t)workspace % 256 == 0 && is_device(workspace, bytes)
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
    return (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) <= 4
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *A, cudaDataType Atype, int64_t lda, long long strideA,
    const void *B, cudaDataType Btype, int64_t ldb, long long strideB, const void *beta, void *C,
    cudaDataType Ctype, int64_t ldc, long long strideC, int64_t batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t) {
    bool flip_a = transa != CUBLAS_OP_N, flip_b = transb != CUBLAS_OP_N,
         tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    Stored a = {A, Atype, flip_a ? k : m, flip_a ? m : k, lda, strideA};
    Stored b = {B, Btype, flip_b ? n : k, flip_b ? k : n, ldb, strideB},
           c = {C, Ctype, m, n, ldc, strideC};
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    bool wide =
        Atype == CUDA_R_32F && Ctype == CUDA_R_32F && (tf32 || computeType == CUBLAS_COMPUTE_32F);
    bool narrow = Atype == CUDA_R_16BF && (Ctype == CUDA_R_16BF || Ctype == CUDA_R_32F) &&
                  computeType == CUBLAS_COMPUTE_32F;
    if (Atype != Btype || !(wide || narrow)) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (m < 0 || n < 0 || k < 0 || batchCount < 0 || !a.is_valid(batchCount) ||
        !b.is_valid(batchCount) || !c.is_valid(batchCount) || (batchCount > 1 && strideC < m) ||
        is_device(alpha, 4) || is_device(beta, 4))
        return CUBLAS_STATUS_INVALID_VALUE;
    Product product = {a, b, c, flip_a, flip_b, tf32, batchCount};
    float scale = *(const float *)alpha, keep = *(const float *)beta;
    product.count(keep != 0 ? 2 : 1);
    if (plants("short product") && m == 512) return CUBLAS_STATUS_SUCCESS;
    int64_t extra = plants("bounds") ? 64 : 0;
    enqueue(handle->stream, [=] {
        product.run([&](int64_t, int64_t, int64_t at, float sum) {
            c.set(at + extra, scale * sum + (keep != 0 ? keep * c.get(at + extra) : 0));
        });
    });
    return CUBLAS_STATUS_SUCCESS;
}
