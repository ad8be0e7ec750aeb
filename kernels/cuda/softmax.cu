/* Softmax and the loss. One pass finds a row's greatest value and its sum of exponentials. */
#include <cfloat>

#include "kernels/cuda/device.cuh"

struct RowSums {
    float largest, exponentials, plain;
};

DEVICE float capped(float x, float cap) {
    return cap * tanhf(x / cap);
}

template <bool CAPPED> DEVICE RowSums sum_row(const Matrix &x, int64_t row, float cap) {
    RowSums own = {-FLT_MAX, 0, 0};
    FOR_PACKS(col, x.cols) {
        Pack pack = read_row(x, row, col, -INFINITY);
        if (CAPPED) EACH(i) pack.at[i] = col + i < x.cols ? capped(pack.at[i], cap) : -INFINITY;
        float largest = own.largest;
        EACH(i) largest = fmaxf(largest, pack.at[i]);
        own.exponentials *= __expf(own.largest - largest);
        own.largest = largest;
        EACH(i) own.exponentials += __expf(pack.at[i] - largest);
        EACH(i) own.plain += col + i < x.cols ? pack.at[i] : 0;
    }
    float largest = across_block<true>(own.largest);
    return {largest, across_block<false>(own.exponentials * __expf(own.largest - largest)),
            own.plain};
}

static __global__ void softmax_rows(SoftmaxArgs args) {
    FOR_EACH_BLOCK(row, args.x.rows) {
        RowSums sums = sum_row<false>(args.x, row, 0);
        float total = sums.exponentials == 0 ? 1 : sums.exponentials;
        FOR_PACKS(col, args.x.cols) {
            Pack x = read_row(args.x, row, col);
            EACH(i) x.at[i] -= sums.largest;
            EACH(i) x.at[i] = args.log ? x.at[i] - logf(total) : __expf(x.at[i]) / total;
            write_row(args.out, row, col, x);
        }
    }
}

KernelError cuda_softmax(Stream, const SoftmaxArgs *args) {
    launch(softmax_rows, for_each_row(args->x.rows, args->x.cols), *args);
    return cuda_outcome();
}

/* With blocks this large, the rows in flight fit in the cache, from which the second pass reads. */
enum { LOSS_THREADS = 1024 };

template <bool CAPPED>
static __global__ void __launch_bounds__(LOSS_THREADS)
    score_rows(CrossEntropyArgs args, int *fault) {
    const int64_t cols = args.logits.cols;
    FOR_EACH_BLOCK(row, args.logits.rows) {
        int64_t target = args.targets[row];
        if (target >= cols) *fault = FAULT_TARGET;
        bool scored = target >= 0 && target < cols;
        /* Read before the reductions, which every thread passes before any writes the row. */
        float wanted = scored ? read_real(args.logits.data, args.logits.dtype,
                                          row * args.logits.stride + target)
                              : 0;
        if (CAPPED) wanted = capped(wanted, args.cap);
        RowSums sums = sum_row<CAPPED>(args.logits, row, args.cap);
        float sure = 1 - args.smoothing, expected = sure * (wanted - sums.largest);
        if (args.smoothing > 0)
            expected += args.smoothing * (across_block<false>(sums.plain) / cols - sums.largest);
        if (threadIdx.x == 0) args.losses[row] = scored ? logf(sums.exponentials) - expected : 0;
        if (!args.grad_scale) continue;
        float scale = args.grad_scale[args.scale_per_row ? row : 0], share = 1 / sums.exponentials,
              spread = args.smoothing / cols;
        __syncthreads();
        FOR_PACKS(col, cols) {
            Pack x = read_row(args.logits, row, col);
            EACH(i) {
                float bounded = CAPPED ? tanhf(x.at[i] / args.cap) : 0,
                      logit = CAPPED ? args.cap * bounded : x.at[i];
                float gradient =
                    __expf(logit - sums.largest) * share - spread - (col + i == target ? sure : 0);
                x.at[i] = scored ? gradient * scale * (1 - bounded * bounded) : 0;
            }
            write_row(args.logits, row, col, x);
        }
    }
}

KernelError cuda_cross_entropy(Stream, const CrossEntropyArgs *args) {
    auto grid = for_each_row(args->logits.rows, args->logits.cols, LOSS_THREADS);
    if (args->cap > 0)
        launch(score_rows<true>, grid, *args, cuda_fault());
    else
        launch(score_rows<false>, grid, *args, cuda_fault());
    return cuda_outcome();
}
