/* Dropout with the residual add. The mask is made again whenever it is needed, and never stored. */
#include "kernels/cpu/dropout.h"
#include "kernels/cpu/kernels.h"

void KERNEL(dropout_row)(const DropoutArgs *given, int64_t row) {
    DropoutArgs args = *given;
    const void *x = matrix_row(&args.x, row);
    const void *residual = args.residual.data ? matrix_row(&args.residual, row) : NULL;
    void *out = matrix_row(&args.out, row);
    bool drops = args.dropout.p > 0;
    DropoutRow mask = drops ? dropout_row(&args.dropout, row, 0) : (DropoutRow){0};
    int64_t cols = args.x.cols;
    for (int64_t i = 0; i < cols; i += LANES) {
        Vec kept = vec_read(x, args.x.dtype, i, cols, 0);
        if (drops) kept *= dropout_factors(&mask, i);
        if (residual) kept += vec_read(residual, args.residual.dtype, i, cols, 0);
        vec_write(out, args.out.dtype, i, cols, kept);
    }
}

KernelError KERNEL(dropout)(Stream stream, const DropoutArgs *args) {
    (void)stream;
    CPU_FOR(cpu_threads_for(args->x.rows * args->x.cols), row, args->x.rows,
            KERNEL(dropout_row)(args, row));
    return NULL;
}
