/* Shares the elements of a generated function among the threads. */
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

enum { PIECE = 4096, WORK_AN_ELEMENT = 4 };

typedef void (*Piece)(const FusedOperands *operands, int64_t row, int64_t first, int64_t end);

KernelError KERNEL(fused)(Stream stream, const FusedArgs *args) {
    (void)stream;
    Piece piece = NULL;
    memcpy((void *)&piece, (const void *)&args->function, sizeof piece);
    int64_t rows = args->operands.rows, cols = args->operands.cols, pieces = divide_up(cols, PIECE);
    CPU_FOR(cpu_threads_for(rows * cols * WORK_AN_ELEMENT), i, rows * pieces,
            piece(&args->operands, i / pieces, i % pieces * PIECE,
                  min64((i % pieces + 1) * PIECE, cols)));
    return NULL;
}
