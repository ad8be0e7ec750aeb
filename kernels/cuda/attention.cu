/* Chooses attention's path, and has the one for decoding. */
#include "kernels/cuda/attention.cuh"

enum { DECODED_KEYS = 8192 }; /* whose scores fit in shared memory */

static __global__ void check_spans(AttentionArgs args, int *fault) {
    FOR_EACH(i, args.sequences) {
        bool last = i + 1 == args.sequences;
        int64_t query_end = (int64_t)args.queries.starts[i] + args.queries.lengths[i];
        int64_t key_end = (int64_t)args.keys.starts[i] + args.keys.lengths[i];
        if (!span_fits(args.queries, i, args.q.rows) || !span_fits(args.keys, i, args.k.rows) ||
            args.queries.starts[0] != 0 ||
            query_end != (last ? args.q.rows : args.queries.starts[i + 1]) ||
            (!last && key_end > args.keys.starts[i + 1]))
            *fault = FAULT_SPANS;
    }
}

/* A block for a head's one query: a warp for each key's score, and then a thread for each column.
 */
static __global__ void attend_one(AttentionArgs args) {
    float *scores = (float *)shared_memory() + WARP;
    int size = (int)args.head_size, warps = blockDim.x / WARP;
    FOR_EACH_BLOCK(item, args.sequences * args.heads) {
        Sequence sequence = sequence_at(args, item / args.heads);
        if (sequence.queries == 0) continue;
        int head = (int)(item % args.heads),
            column = (int)(head / (args.heads / args.kv_heads)) * size;
        int64_t row = sequence.query_start, first = sequence.key_start;
        float largest = -FLT_MAX, sum = 0;
        __syncthreads(); /* the last item's scores have been read */
        for (int key = threadIdx.x / WARP; key < sequence.keys; key += warps) {
            float product = 0;
            for (int d = lane_id(); d < size; d += WARP)
                product +=
                    read_real(args.q.data, args.q.dtype, row * args.q.stride + head * size + d) *
                    read_real(args.k.data, args.k.dtype,
                              (first + key) * args.k.stride + column + d);
            float score = score_of(args, sequence, head, 0, key, across_lanes<false>(product));
            largest = fmaxf(largest, score);
            if (lane_id() == 0) scores[key] = score;
        }
        largest = across_block<true>(largest);
        __syncthreads();
        for (int key = threadIdx.x; key < sequence.keys; key += blockDim.x)
            sum += scores[key] = __expf(scores[key] - largest);
        sum = across_block<false>(sum);
        __syncthreads();
        for (int d = threadIdx.x; d < size; d += blockDim.x) {
            float mixed = 0;
            for (int key = 0; key < sequence.keys; key++)
                mixed += scores[key] * read_real(args.v.data, args.v.dtype,
                                                 (first + key) * args.v.stride + column + d);
            write_real(args.out.data, args.out.dtype, row * args.out.stride + head * size + d,
                       sum == 0 ? 0 : mixed / sum);
        }
        if (threadIdx.x == 0) args.log_sums[head * args.q.rows + row] = log_sum_of(largest, sum);
    }
}

static bool check(const AttentionArgs &args) {
    if (args.sequences == 0 && args.q.rows > 0)
        return cuda_fail("attention", "the sequences do not cover the queries");
    if (std::max(args.queries.longest, args.keys.longest) > 1 << 28)
        return cuda_fail("attention", "a sequence is too long");
    launch(check_spans, for_each(args.sequences), args, cuda_fault());
    return args.q.rows > 0;
}

KernelError cuda_attention(Stream, const AttentionArgs *args) {
    if (!check(*args)) return cuda_outcome();
    if (args->queries.longest == 1 && args->keys.longest <= DECODED_KEYS && args->dropout.p == 0)
        launch(attend_one,
               {args->sequences * args->heads, args->keys.longest > 64 ? BLOCK : 2 * WARP,
                (WARP + args->keys.longest) * sizeof(float)},
               *args);
    else if (!attention_cudnn(*args, nullptr) && !attention_tiled(*args, nullptr))
        attention_plain(*args, nullptr);
    return cuda_outcome();
}

/* Each sequence's block clears the rows between its keys and the next one's. */
static __global__ void clear_unused_keys(AttentionBackwardArgs all, int64_t sequences) {
    const Spans &keys = all.forward.keys;
    FOR_EACH_BLOCK(i, sequences + 1) {
        int64_t first = i > 0 ? greatest(0, (int64_t)keys.starts[i - 1] + keys.lengths[i - 1]) : 0;
        for (int64_t row = first;
             row < (i < sequences ? least(keys.starts[i], all.dk.rows) : all.dk.rows); row++) {
            FOR_PACKS(col, all.dk.cols) {
                write_row(all.dk, row, col, {});
                write_row(all.dv, row, col, {});
            }
        }
    }
}

KernelError cuda_attention_backward(Stream, const AttentionBackwardArgs *args) {
    bool has_queries = check(args->forward);
    int64_t sequences = has_queries ? args->forward.sequences : 0;
    launch(clear_unused_keys, for_each_row(sequences + 1, args->dk.cols), *args, sequences);
    if (has_queries && !attention_cudnn(args->forward, args) &&
        !attention_tiled(args->forward, args))
        attention_plain(args->forward, args);
    return cuda_outcome();
}
