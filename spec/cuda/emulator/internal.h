/* What the emulator's parts share. */
#pragma once

#include <cstdlib>

#include "spec/cuda/emulator/emulator.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace emulator {

enum { MOST_SHARED_BYTES = 99 << 10 }; /* on sm_86, sm_89 and sm_120 */

struct Counts {
    double launches, waits, allocations, product_flops;
    double unaligned_flops, attention_flops, product_bytes, attention_bytes, other_bytes;
    double known_launches; /* those whose bytes are counted */
};

extern Counts counts;

/* Counts a library's call as so many launches, and adds its bytes to one of the three kinds. */
void count_library(int launches, double &kind, double bytes);

int setting(const char *name, int fallback);

/* Work runs when something waits for it, or at once on the stream that EMULATOR_EAGER numbers. */
void enqueue(cudaStream_t stream, std::function<void()> work);

bool is_stream(cudaStream_t stream);
bool is_device(const void *address, size_t bytes);
void run_grid(unsigned blocks, int threads, size_t shared, const std::function<void()> &body);

} // namespace emulator
