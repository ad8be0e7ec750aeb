/* Keeps a row's best indices so far in a heap whose root is the worst of them. */
#include "kernels/cpu/elements.h"
#include "kernels/cpu/kernels.h"

INLINE bool ranks_below(Array x, int64_t i, int64_t j) {
    return i > j ? !element_beats(x, i, j, false) : element_beats(x, j, i, false);
}

/* Puts `index` into the gap at `at`, or as far below it as it belongs. */
static void sift_down(Array x, int64_t *heap, int64_t size, int64_t at, int64_t index) {
    for (int64_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        if (child + 1 < size && ranks_below(x, heap[child + 1], heap[child])) child++;
        if (!ranks_below(x, heap[child], index)) break;
        heap[at] = heap[child];
    }
    heap[at] = index;
}

static void sort_best(Array x, int64_t length, int64_t *heap, int64_t k) {
    for (int64_t i = k - 1; i >= 0; i--)
        sift_down(x, heap, k, i, i);
    for (int64_t i = k; i < length; i++)
        if (element_beats(x, i, heap[0], false)) sift_down(x, heap, k, 0, i);
    for (int64_t size = k - 1; size > 0; size--) {
        int64_t worst = heap[0];
        sift_down(x, heap, size, 0, heap[size]);
        heap[size] = worst;
    }
}

KernelError KERNEL(topk)(Stream stream, const TopkArgs *args) {
    (void)stream;
    int64_t k = args->values.cols, size = dtype_size(args->x.dtype);
    if (k == 0) return NULL;
#pragma omp parallel for num_threads(cpu_threads_for(args->x.rows * args->x.cols)) schedule(static)
    for (int64_t row = 0; row < args->x.rows; row++) {
        Array x = {matrix_row(&args->x, row), args->x.dtype};
        char *values = matrix_row(&args->values, row);
        int64_t *indices = args->indices + row * k;
        sort_best(x, args->x.cols, indices, k);
        for (int64_t i = 0; i < k; i++)
            memcpy(values + i * size, array_from(x, indices[i]++).data, size);
    }
    return NULL;
}
