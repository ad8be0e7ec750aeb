/* The draws of kernels/random.h, a batch of Philox blocks at a time. */
#include "kernels/random.h"
#include "kernels/cpu/functions.h"
#include "kernels/cpu/kernels.h"

enum { BLOCKS = 64, BATCH = 4 * BLOCKS };

/* Box and Muller's transform of two lists of uniform draws. */
static void make_normal(float *first, float *second) {
    for (int i = 0; i < BLOCKS; i += LANES) {
        Vec radius = vec_sqrt(-2.0F * vec_log_normal(1.0F - vec_load(first + i)));
        Vec turns = vec_load(second + i) - 0.5F; /* half a turn off, which flips both signs */
        Vec from_top = vec_abs(turns) - 0.25F;
        Vec sine = vec_sin_turns(0.25F - vec_abs(from_top));
        vec_store(first + i, radius * vec_sin_turns(from_top));
        vec_store(second + i, radius * vec_select(turns < 0.0F, sine, -sine));
    }
}

/* Whole batches are always made, so a draw's bits do not depend on which range was asked for. */
static void draw_batch(const RandomArgs *args, int64_t batch) {
    float words[4][BLOCKS], draws[BATCH];
    for (int b = 0; b < BLOCKS; b++) {
        RandomBlock block = random_block(args->key, (uint64_t)(batch * BLOCKS + b), 0);
        for (int w = 0; w < 4; w++)
            words[w][b] = random_unit(block.word[w]);
    }
    for (int w = 0; args->normal && w < 4; w += 2)
        make_normal(words[w], words[w + 1]);
    for (int b = 0; b < BLOCKS; b++)
        for (int w = 0; w < 4; w++)
            draws[4 * b + w] = args->offset + args->scale * words[w][b];
    int64_t first = max64(batch * BATCH, args->first);
    int64_t end = min64((batch + 1) * BATCH, args->first + args->count);
    memcpy(args->out + (first - args->first), draws + first % BATCH, (end - first) * sizeof *draws);
}

KernelError KERNEL(random)(Stream stream, const RandomArgs *args) {
    (void)stream;
    int64_t first = args->first / BATCH, end = divide_up(args->first + args->count, BATCH);
    CPU_FOR(cpu_threads_for(args->count), i, end - first, draw_batch(args, first + i));
    return NULL;
}
