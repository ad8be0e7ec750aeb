/* Measures this machine's limits on all OpenMP threads, and prints them as JSON: GFLOP/s of
 * multiply-adds in each type, and GB/s of reading memory. Compile it with -march=native. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __AVX512F__
#include <immintrin.h>
enum { LANES = 16 };
#elif defined(__AVX2__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 14, ROUNDS = 20000000, TRIES = 7, BYTES = 1 << 29, STREAMS = 4 };

typedef float Vec __attribute__((vector_size(LANES * 4)));

static volatile float sink = 1;

static inline __attribute__((always_inline)) double multiply_add(int paired) {
    Vec sums[CHAINS], a = sink * 1e-3F + (Vec){0}, b = a + a;
    for (int i = 0; i < CHAINS; i++)
        sums[i] = a * (float)i;
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 16
        for (int i = 0; i < CHAINS; i++) {
#ifdef __AVX512BF16__
            if (paired) sums[i] = _mm512_dpbf16_ps(sums[i], (__m512bh)a, (__m512bh)b);
#endif
            if (!paired) sums[i] = sums[i] * a + b;
        }
    for (int i = 0; i < CHAINS; i++)
        if (sums[i][0] < 0) sink = 0;
    return 2.0 * ROUNDS * CHAINS * LANES * (paired ? 2 : 1);
}

static double in_f32(const Vec *memory) {
    (void)memory;
    return multiply_add(0);
}

static double in_bf16(const Vec *memory) {
    (void)memory;
#ifdef __AVX512BF16__
    return multiply_add(1);
#else
    return multiply_add(0);
#endif
}

static double reading(const Vec *memory) {
    size_t count = BYTES / sizeof(Vec) / (size_t)omp_get_num_threads() / STREAMS;
    const Vec *own = memory + count * STREAMS * (size_t)omp_get_thread_num();
    Vec sum = {0};
    for (size_t i = 0; i < count; i++)
        sum += (own[i] + own[i + count]) + (own[i + 2 * count] + own[i + 3 * count]);
    if (sum[0] < 0) sink = 0;
    return (double)(count * STREAMS * sizeof(Vec));
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median, in billions a second. */
static double rate(double (*work)(const Vec *), const Vec *memory) {
    double rates[TRIES];
    for (int i = 0; i < TRIES; i++) {
        double start = omp_get_wtime(), total = 0;
#pragma omp parallel reduction(+ : total)
        total += work(memory);
        rates[i] = total / (omp_get_wtime() - start) / 1e9;
    }
    qsort(rates, TRIES, sizeof *rates, by_size);
    return rates[TRIES / 2];
}

int main(void) {
    Vec *memory = aligned_alloc(1 << 21, BYTES);
    if (!memory) return EXIT_FAILURE;
    madvise(memory, BYTES, MADV_HUGEPAGE);
    memset(memory, 1, BYTES);
    printf("{\"f32\": %.1f, \"bf16\": %.1f, \"memory\": %.1f}\n", rate(in_f32, memory),
           rate(in_bf16, memory), rate(reading, memory));
    free(memory);
    return 0;
}
