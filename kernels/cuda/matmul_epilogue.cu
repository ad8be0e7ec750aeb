/* Matrix products whose bias and activation cuBLASLt applies before it stores a tile. Only in bf16:
 * its GELU need not be as exact as f32 asks. */
#include <cublasLt.h>

#include "kernels/cuda/matmul.cuh"

static cublasLtHandle_t handle;
static cublasLtMatmulPreferenceOpaque_t preference;
static void *workspace;

template <class Value> static bool prefer(cublasLtMatmulPreferenceAttributes_t name, Value value) {
    return BLAS(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value));
}

/* A product that is split in depth must add its parts in f32, and in a fixed order. */
bool start_epilogues(void *shared_workspace) {
    workspace = shared_workspace;
    bool ok = BLAS(cublasLtCreate(&handle)) && BLAS(cublasLtMatmulPreferenceInit(&preference)) &&
              prefer<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES) &&
              prefer<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
        ok = ok && prefer<uint32_t>(name, ALIGNED_BYTES);
    return ok;
}

/* The default one if cuBLASLt has none for this case. Its GELU is the tanh form. */
static cublasLtEpilogue_t epilogue_for(const MatmulArgs &args) {
    bool biased = args.bias;
    if (args.activation == MAP_GELU && args.before)
        return biased ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    if (args.before) return CUBLASLT_EPILOGUE_DEFAULT;
    switch (args.activation) {
    case MAP_GELU: return biased ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case MAP_RELU: return biased ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case MAP_COPY: return biased ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    default: return CUBLASLT_EPILOGUE_DEFAULT;
    }
}

static bool suits(const MatmulArgs &args) {
    for (const View &view : {args.a, args.b, args.c})
        if (view.dtype != DTYPE_BF16 || !lines_are_aligned(view) ||
            contiguous_size(view) * dtype_size(view.dtype) % ALIGNED_BYTES != 0)
            return false;
    return args.c.shape[0] == 1 && !args.accumulate && (!args.bias || args.rounded_bias) &&
           is_aligned(args.rounded_bias) && is_aligned(args.before) &&
           epilogue_for(args) != CUBLASLT_EPILOGUE_DEFAULT;
}

static bool describe_matrix(const View &view, cublasLtMatrixLayout_t layout) {
    return BLAS(cublasLtMatrixLayoutInit(layout, type_of(view), contiguous_size(view),
                                         view.shape[by_rows(view) ? 1 : 2], leading(view)));
}

static bool describe_product(const MatmulArgs &args, cublasLtMatmulDesc_t product) {
    auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
        return BLAS(cublasLtMatmulDescSetAttribute(product, name, &value, sizeof value));
    };
    return BLAS(cublasLtMatmulDescInit(product, CUBLAS_COMPUTE_32F, CUDA_R_32F)) &&
           set(CUBLASLT_MATMUL_DESC_TRANSA, (int32_t)operation_of(args.b)) &&
           set(CUBLASLT_MATMUL_DESC_TRANSB, (int32_t)operation_of(args.a)) &&
           set(CUBLASLT_MATMUL_DESC_EPILOGUE, (uint32_t)epilogue_for(args)) &&
           (!args.bias || set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.rounded_bias)) &&
           (!args.before || (set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, args.before) &&
                             set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, leading(args.c))));
}

/* cuBLASLt remembers its answers, so asking it for a kernel each time is cheap. */
bool multiply_with_epilogue(const MatmulArgs &args) {
    if (!cuda_setting(GPU_EPILOGUES) || !suits(args)) return false;
    cublasLtMatmulDescOpaque_t product = {};
    cublasLtMatrixLayoutOpaque_t a = {}, b = {}, c = {};
    if (!describe_product(args, &product) || !describe_matrix(args.a, &a) ||
        !describe_matrix(args.b, &b) || !describe_matrix(args.c, &c))
        return true;
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, &product, &b, &a, &c, &c,
                                                           &preference, 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || (status == CUBLAS_STATUS_SUCCESS && found == 0))
        return false;
    float beta = 0;
    if (note_blas(status, "cublasLtMatmulAlgoGetHeuristic"))
        BLAS(cublasLtMatmul(handle, &product, &args.alpha, args.b.data, &b, args.a.data, &a, &beta,
                            args.c.data, &c, args.c.data, &c, &best.algo, workspace,
                            WORKSPACE_BYTES, cuda_stream()));
    return true;
}
