/* What the CPU's kernels share, whatever the instruction set: memory, threads and errors. */
#ifndef LUATRAIN_KERNELS_CPU_RUNTIME_H
#define LUATRAIN_KERNELS_CPU_RUNTIME_H

#include "kernels/backend.h"

void *cpu_reserve(size_t bytes);
void cpu_unreserve(void *segment, size_t bytes);
KernelError cpu_copy(Stream stream, void *to, const void *from, size_t bytes);
KernelError cpu_synchronize(Stream stream);
KernelError cpu_load(const char *path, const char *name, const void **function);

/* Working memory for the running kernel, aligned to a page and kept for the next one; NULL if
 * there is none. A later call may move it. Call it outside parallel regions. */
void *cpu_scratch(size_t bytes);

/* The threads to use on `work` simple operations: one, where waking more would cost more. */
int cpu_threads_for(int64_t work);

/* The bytes of a core's L2 cache, or 0 if they are unknown. */
int64_t cpu_second_cache(void);

/* Asks for a line, which need not exist, in that cache. Fetching into the first costs streamed
 * weights a quarter of the memory's rate on Zen 4. */
#define CPU_FETCH(address) __builtin_prefetch((const void *)(address), 0, 2)

/* Between these two, the calling thread's subnormal results are 0. Intel's processors are many
 * times slower on such numbers, and decaying averages and sharp attention are full of them. */
unsigned cpu_flush_subnormals(void);
void cpu_restore_subnormals(unsigned mode);

/* Does `statement` for each i below `count`, in equal shares. A single thread opens no parallel
 * region, which costs a system call. */
#define CPU_FOR(threads, i, count, statement)                                                      \
    do {                                                                                           \
        const int team = (threads);                                                                \
        const int64_t items = (count);                                                             \
        if (team == 1) {                                                                           \
            for (int64_t i = 0; i < items; i++)                                                    \
                statement;                                                                         \
            break;                                                                                 \
        }                                                                                          \
        _Pragma("omp parallel for num_threads(team) schedule(static)") for (int64_t i = 0;         \
                                                                            i < items; i++)        \
            statement;                                                                             \
    } while (0)

/* Formats a kernel's error. Call it outside parallel regions. */
KernelError cpu_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
