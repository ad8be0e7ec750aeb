/* Matrix products through cuBLAS, and then one pass for the bias and the activation. */
#include <cublas_v2.h>

#include "kernels/cuda/device.cuh"

static cublasHandle_t blas;

static bool note_blas(cublasStatus_t status, const char *call) {
    return status == CUBLAS_STATUS_SUCCESS || cuda_fail(call, cublasGetStatusString(status));
}

#define BLAS(call) note_blas(call, #call)

/* With a workspace of its own, cuBLAS allocates nothing later. Setting the stream resets the
 * workspace, so that comes first. Sums of bf16 products must stay in f32. */
bool cuda_start_blas() {
    constexpr size_t WORKSPACE_BYTES = 32 << 20;
    void *workspace = nullptr;
    return BLAS(cublasCreate(&blas)) && BLAS(cublasSetStream(blas, cuda_stream())) &&
           CUDA(cudaMalloc(&workspace, WORKSPACE_BYTES)) &&
           BLAS(cublasSetWorkspace(blas, workspace, WORKSPACE_BYTES)) &&
           BLAS(cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

static cudaDataType type_of(const View &view) {
    return view.dtype == DTYPE_F32 ? CUDA_R_32F : CUDA_R_16BF;
}

static bool by_rows(const View &view) {
    return view.stride[2] == 1 && view.stride[1] >= view.shape[2];
}

/* cuBLAS stores by columns, so it sees each matrix transposed, and makes c^T = b^T a^T. */
void cuda_multiply(const View &a, const View &b, const View &c, float alpha, float beta) {
    bool tf32 = a.dtype == DTYPE_F32 && cuda_setting(GPU_TF32);
    BLAS(cublasGemmStridedBatchedEx_64(
        blas, by_rows(b) ? CUBLAS_OP_N : CUBLAS_OP_T, by_rows(a) ? CUBLAS_OP_N : CUBLAS_OP_T,
        c.shape[2], c.shape[1], a.shape[2], &alpha, b.data, type_of(b),
        b.stride[by_rows(b) ? 1 : 2], b.stride[0], a.data, type_of(a), a.stride[by_rows(a) ? 1 : 2],
        a.stride[0], &beta, c.data, type_of(c), c.stride[1], c.stride[0], c.shape[0],
        tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

/* `sums` is laid out as c, or null for zeros. */
static __global__ void finish(MatmulArgs args, const void *sums) {
    int64_t rows = args.c.shape[1], cols = args.c.shape[2], packs = divide_up(cols, PACK);
    DType dtype = args.c.dtype;
    FOR_EACH(item, args.c.shape[0] * rows * packs) {
        int64_t row = item / packs, col = item % packs * PACK;
        int64_t start = row / rows * args.c.stride[0] + row % rows * args.c.stride[1];
        Pack x = sums ? read_pack(sums, dtype, start + col, start + cols) : Pack{};
        Pack bias = args.bias ? read_pack(args.bias, DTYPE_F32, col, cols) : Pack{};
        EACH(i) x.at[i] += bias.at[i];
        if (args.before) write_pack(args.before, dtype, start + col, start + cols, x);
        EACH(i) x.at[i] = activation(args.activation, x.at[i]);
        write_pack(args.c.data, dtype, start + col, start + cols, x);
    }
}

KernelError cuda_matmul(Stream, const MatmulArgs *args) {
    View sums = args->c;
    int64_t rows = sums.shape[0] * sums.shape[1];
    bool empty = args->a.shape[2] == 0;
    if (rows == 0 || sums.shape[2] == 0) return nullptr;
    if (args->before) sums.data = args->before;
    if (!empty) cuda_multiply(args->a, args->b, sums, args->alpha, args->accumulate ? 1 : 0);
    if (empty || args->bias || args->before || args->activation != MAP_COPY)
        launch(finish, for_each(rows * divide_up(sums.shape[2], PACK)), *args,
               (const void *)(empty && !args->accumulate ? nullptr : sums.data));
    return cuda_outcome();
}
