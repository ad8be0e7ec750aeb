/* Kernels that compare elements: the best along a dimension, and the best k of a row. */
#include "kernels/cuda/sort.cuh"

enum { LONG_ROW = 256 }; /* from here on, a row is worth a block or a sort */

struct Candidate {
    uint64_t key;
    int64_t at;
};

/* Of equals, the one that lies first wins. */
struct Better {
    __device__ Candidate operator()(const Candidate &a, const Candidate &b) const {
        bool first = a.key < b.key || (a.key == b.key && a.at < b.at);
        return {first ? a.key : b.key, first ? a.at : b.at};
    }
};

DEVICE void copy_element(Array to, int64_t at, Array from, int64_t place) {
    if (dtype_is_float(from.dtype))
        write_real(to.data, to.dtype, at, read_real(from.data, from.dtype, place));
    else
        write_integer(to.data, to.dtype, at, read_integer(from.data, from.dtype, place));
}

/* A block for each result if WIDE, and otherwise a warp. */
template <bool WIDE> static __global__ void find_best(ReduceArgs args) {
    constexpr int THREADS = WIDE ? (int)CUB_THREADS : (int)WARP;
    Axis axis = args.axis;
    bool rising = args.op == REDUCE_MIN || args.op == REDUCE_ARGMIN;
    FOR_EACH_GROUP(item, axis.outer * axis.inner, THREADS) {
        int64_t start = item / axis.inner * axis.length * axis.inner + item % axis.inner;
        Candidate best = {UINT64_MAX, INT64_MAX};
        for (int64_t i = threadIdx.x % THREADS; i < axis.length; i += THREADS)
            best = Better()(best, {order_key(args.x, start + i * axis.inner, rising), i});
        if constexpr (WIDE) best = block_reduce(best, Better());
        for (int step = WARP / 2; !WIDE && step > 0; step /= 2)
            best = Better()(best, {__shfl_xor_sync(ALL_LANES, best.key, step),
                                   __shfl_xor_sync(ALL_LANES, best.at, step)});
        if (threadIdx.x % THREADS != 0) continue;
        if (args.op == REDUCE_MAX || args.op == REDUCE_MIN)
            copy_element(args.out, item, args.x, start + best.at * axis.inner);
        else
            ((int64_t *)args.out.data)[item] = best.at + 1;
    }
}

void cuda_find_best(const ReduceArgs &args) {
    int64_t results = args.axis.outer * args.axis.inner;
    if (cuda_setting(GPU_CUB) && args.axis.length >= LONG_ROW)
        launch(find_best<true>, {results, CUB_THREADS, CUB_SHARED_BYTES}, args);
    else
        launch(find_best<false>, for_each(results * WARP), args);
}

DEVICE Array row_array(const Matrix &matrix, int64_t row) {
    return {matrix_row(&matrix, row), matrix.dtype};
}

DEVICE void write_ranked(const TopkArgs &args, int64_t row, int64_t rank, int64_t col) {
    copy_element(row_array(args.values, row), rank, row_array(args.x, row), col);
    args.indices[row * args.values.cols + rank] = col + 1;
}

/* In rising order, NaN comes last. */
DEVICE uint64_t rank_key(Array x, int64_t at, bool rising) {
    uint64_t key = order_key(x, at, false);
    return rising ? ~key : key;
}

/* Each element counts those before it, and gives up at k. */
static __global__ void rank_elements(TopkArgs args) {
    FOR_EACH(item, args.x.rows * args.x.cols) {
        int64_t row = item / args.x.cols, col = item % args.x.cols, rank = 0, k = args.values.cols;
        Array x = row_array(args.x, row);
        uint64_t own = rank_key(x, col, args.rising);
        for (int64_t other = 0; other < args.x.cols && rank < k; other++)
            rank += Better()({own, col}, {rank_key(x, other, args.rising), other}).at != col;
        if (rank < k) write_ranked(args, row, rank, col);
    }
}

/* The parts of an element's place in the order, from the one that counts least. */
enum Digit { LOW_WORD, HIGH_WORD, ROW };

/* A pair's value is its element's number. */
static __global__ void write_digits(Matrix x, Pairs pairs, Digit digit, bool rising) {
    FOR_EACH(i, pairs.count) {
        uint32_t element = digit == LOW_WORD ? (uint32_t)i : pairs.values[i],
                 row = element / (uint32_t)x.cols, col = element % (uint32_t)x.cols;
        pairs.values[i] = element;
        pairs.keys[i] = digit == ROW ? row
                                     : (uint32_t)(rank_key(row_array(x, row), col, rising) >>
                                                  (digit == HIGH_WORD ? 32 : 0));
    }
}

static __global__ void take_first(TopkArgs args, const uint32_t *elements) {
    int64_t k = args.values.cols;
    FOR_EACH(item, args.x.rows * k) {
        int64_t row = item / k, start = row * args.x.cols;
        write_ranked(args, row, item % k, elements[start + item % k] - start);
    }
}

/* All rows go through one stable sort for each digit, so even a single row fills the device. */
static void sort_rows(const TopkArgs &args) {
    Pairs pairs = {};
    auto sort_by = [&](Digit digit, int bits) {
        launch(write_digits, for_each(pairs.count), args.x, pairs, digit, args.rising);
        return cub_sort(pairs, bits);
    };
    if (scratch_for_pairs(args.x.rows * args.x.cols, 32, 0, &pairs) && sort_by(LOW_WORD, 32) &&
        (dtype_is_float(args.x.dtype) || sort_by(HIGH_WORD, 32)) &&
        (args.x.rows == 1 || sort_by(ROW, bits_for(args.x.rows - 1))))
        launch(take_first, for_each(args.x.rows * args.values.cols), args,
               (const uint32_t *)pairs.values);
}

KernelError cuda_topk(Stream, const TopkArgs *args) {
    if (args->x.cols >= LONG_ROW && can_sort(args->x.rows * args->x.cols))
        sort_rows(*args);
    else
        launch(rank_elements, for_each(args->x.rows * args->x.cols), *args);
    return cuda_outcome();
}
