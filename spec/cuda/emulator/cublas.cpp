/* A stand-in for cuBLAS. */
#include <cublas_v2.h>

#include "spec/cuda/emulator/internal.h"

using namespace emulator;

struct cublasContext {
    cudaStream_t stream;
};

namespace {

/* Matrices stored by columns. */
struct Stored {
    const void *data;
    cudaDataType type;
    int64_t rows, cols, leading, stride;

    int64_t size() const { return type == CUDA_R_32F ? 4 : 2; }
    int64_t span() const { return (cols - 1) * leading + rows; }
    bool is_valid(int64_t batch) const {
        return leading >= std::max<int64_t>(1, rows) && (uintptr_t)data % size() == 0 &&
               (rows * cols * batch == 0 ||
                is_device(data, ((batch - 1) * stride + span()) * size()));
    }
    float get(int64_t at) const {
        return type == CUDA_R_32F ? ((const float *)data)[at]
                                  : bf16_to_f32(((const uint16_t *)data)[at]);
    }
    void set(int64_t at, float value) const {
        if (type == CUDA_R_32F) ((float *)data)[at] = value;
        if (type != CUDA_R_32F) ((uint16_t *)data)[at] = f32_to_bf16(value);
    }
};

/* TF32 keeps 10 bits of the fraction. */
float shorten(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x1000) & ~0x1fffU;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

} // namespace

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
    counts.launches++;
    counts.product_flops += 2.0 * (double)(batchCount * m) * (double)(n * k);
    int64_t extra = plants("bounds") ? 64 : 0;
    enqueue(handle->stream, [=, scale = *(const float *)alpha, keep = *(const float *)beta] {
        for (int64_t item = 0; item < batchCount * n * m; item++) {
            int64_t i = item % m, j = item / m % n, batch = item / m / n,
                    at = batch * strideC + j * ldc + i + extra;
            float sum = 0;
            for (int64_t d = 0; d < k; d++) {
                float left = a.get(batch * strideA + (flip_a ? i * lda + d : d * lda + i));
                float right = b.get(batch * strideB + (flip_b ? d * ldb + j : j * ldb + d));
                sum += tf32 ? shorten(left) * shorten(right) : left * right;
            }
            c.set(at, scale * sum + (keep != 0 ? keep * c.get(at) : 0));
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}
