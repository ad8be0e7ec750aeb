/* A stand-in for cuBLASLt, for single products in bf16. An algorithm that it gives out needs all
 * the alignment and workspace that the caller offered. */
#include <cublasLt.h>

#include "spec/cuda/emulator/product.h"

using namespace emulator;

struct cublasLtContext {};

namespace {

struct Description {
    cublasComputeType_t compute;
    cudaDataType_t scale;
    int32_t flip_a = CUBLAS_OP_N, flip_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    void *bias = nullptr, *aux = nullptr;
    int64_t aux_leading = 0;

    bool has(uint32_t part) const { return (epilogue & part) != 0; }
    bool has_aux() const { return has(CUBLASLT_EPILOGUE_GELU_AUX & ~CUBLASLT_EPILOGUE_GELU); }
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
};

template <class Inner, class Opaque>
cublasStatus_t create(Opaque *opaque, size_t size, Inner inner) {
    if (size < sizeof inner) return CUBLAS_STATUS_ALLOC_FAILED;
    new (opaque) Inner(inner);
    return CUBLAS_STATUS_SUCCESS;
}

template <class Field> cublasStatus_t assign(Field &field, const void *value, size_t size) {
    if (!value || size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

Product product_of(const Description &how, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                   cublasLtMatrixLayout_t d) {
    return {*(Stored *)a,
            *(Stored *)b,
            *(Stored *)d,
            how.flip_a != CUBLAS_OP_N,
            how.flip_b != CUBLAS_OP_N,
            false,
            1};
}

cublasStatus_t validate(const Description &how, const Product &p) {
    if ((p.flip_a ? p.a.cols : p.a.rows) != p.c.rows ||
        (p.flip_b ? p.b.rows : p.b.cols) != p.c.cols ||
        (p.flip_b ? p.b.cols : p.b.rows) != p.depth() ||
        (how.has(CUBLASLT_EPILOGUE_BIAS) && !how.bias) ||
        (how.has_aux() && (!how.aux || how.aux_leading % 8 != 0 || how.aux_leading < p.c.rows)))
        return CUBLAS_STATUS_INVALID_VALUE;
    bool supported = how.compute == CUBLAS_COMPUTE_32F && how.scale == CUDA_R_32F &&
                     ((uintptr_t)how.bias | (uintptr_t)how.aux) % 16 == 0 &&
                     (!how.has_aux() || how.has(CUBLASLT_EPILOGUE_GELU));
    for (const Stored &matrix : {p.a, p.b, p.c})
        supported = supported && matrix.type == CUDA_R_16BF && matrix.is_aligned();
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

float activate(const Description &how, float x) {
    if (how.has(CUBLASLT_EPILOGUE_RELU)) return fmaxf(x, 0);
    if (!how.has(CUBLASLT_EPILOGUE_GELU)) return x;
    return x / 2 * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = new cublasLtContext;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    return create(layout, size, Stored{nullptr, type, (int64_t)rows, (int64_t)cols, ld, 0});
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t description, size_t size,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
    return create(description, size, Description{compute, scale});
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t size) {
    return create(preference, size, Preference{});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size) {
    Description &how = *(Description *)description;
    switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(how.flip_a, value, size);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(how.flip_b, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(how.epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(how.bias, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER: return assign(how.aux, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD: return assign(how.aux_leading, value, size);
    default: fail("this attribute of a cuBLASLt product is not emulated");
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
    Preference &preference = *(Preference *)opaque;
    int matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (matrix >= 0 && matrix < 4) return assign(preference.alignments[matrix], value, size);
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return assign(preference.workspace, value, size);
    if (name != CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) fail("this preference is not emulated");
    return assign(preference.reductions, value, size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (wanted <= 0) return CUBLAS_STATUS_INVALID_VALUE;
    const Description &how = *(Description *)description;
    cublasStatus_t status = plants("no epilogue") ? CUBLAS_STATUS_NOT_SUPPORTED
                                                  : validate(how, product_of(how, a, b, d));
    *found = status == CUBLAS_STATUS_SUCCESS;
    results[0].workspaceSize = ((Preference *)preference)->workspace;
    create(&results[0].algo, sizeof results[0].algo, *(Preference *)preference);
    return status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t a,
                              const void *B, cublasLtMatrixLayout_t b, const void *beta,
                              const void *C, cublasLtMatrixLayout_t c, void *D,
                              cublasLtMatrixLayout_t d, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (C != D || c != d || !algo || *(const float *)beta != 0)
        fail("only a cuBLASLt product that replaces its output is emulated");
    Description how = *(Description *)description;
    Product product = product_of(how, a, b, d);
    product.a.data = A, product.b.data = B, product.c.data = D;
    if (cublasStatus_t refusal = validate(how, product)) return refusal;
    const Preference &needs = *(const Preference *)algo;
    const void *addresses[] = {A, B, C, D};
    for (int i = 0; i < 4; i++)
        if ((uintptr_t)addresses[i] % needs.alignments[i] != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
    bool biased = how.has(CUBLASLT_EPILOGUE_BIAS);
    Stored bias = {how.bias, product.c.type, product.c.rows, biased, product.c.rows, 0};
    Stored aux = {how.aux, product.c.type, product.c.rows, product.c.cols, how.aux_leading, 0};
    if (!product.a.is_valid(1) || !product.b.is_valid(1) || !product.c.is_valid(1) ||
        !bias.is_valid(1) || (how.has_aux() && !aux.is_valid(1)) ||
        workspace_bytes < needs.workspace || (uintptr_t)workspace % 256 != 0 ||
        (workspace_bytes > 0 && !is_device(workspace, workspace_bytes)))
        return CUBLAS_STATUS_INVALID_VALUE;
    product.count(how.has_aux() ? 2 : 1);
    enqueue(stream, [=, scale = *(const float *)alpha, broken = plants("epilogue")] {
        product.run([&](int64_t i, int64_t j, int64_t at, float sum) {
            sum = scale * sum + (biased && !broken ? bias.get(i) : 0);
            if (how.has_aux()) aux.set(j * aux.leading + i, sum);
            product.c.set(at, activate(how, sum));
        });
    });
    return CUBLAS_STATUS_SUCCESS;
}
