/* Included before each .cu file, so that g++ compiles it for the CPU: CUDA's built-in names, and
 * the functions of kernels/cuda/ptx.cuh. Each of a block's threads is a fiber. */
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#include "kernels/view.h"

#undef __launch_bounds__
#define __launch_bounds__(...)

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

void launch(const void *kernel, unsigned blocks, int threads, size_t shared, cudaStream_t stream,
            std::function<void()> body);

/* With EMULATOR_TRACE set, work is counted and not done. */
bool tracing();

/* For the trace: the next launch's text, which starts with its kernel's name, and its arguments.
 * The second says whether the kernel runs, which it does not if the fault "skip NAME" is planted.
 */
void name_kernel(const char *call);
bool count_arguments(int64_t blocks, std::initializer_list<const void *> arguments);

template <class... Parameters> bool count_kernel(int64_t blocks, const Parameters &...arguments) {
    return count_arguments(blocks, {&arguments...});
}

[[noreturn]] void fail(const char *what);

/* Whether EMULATOR_FAULT names this fault, which the emulator then plants. */
bool plants(const char *fault);

/* What a lane brings to a meeting of its warp. */
struct Offer {
    uint64_t word;
    uint32_t registers[6];
};

/* Waits for all 32 lanes, and gives their offers. `place` must be the same for all. */
const Offer *meet(const Offer &offer, int place);

void barrier();
char *shared();
void copy_async(void *to, const void *from, bool valid);
void await_copies();
void check_shared(const void *address);

} // namespace emulator

inline void __syncthreads() {
    emulator::barrier();
}

template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
    emulator::Offer offer = {};
    memcpy(&offer.word, &value, sizeof value);
    memcpy(&value, &emulator::meet(offer, mask)[threadIdx.x % 32 ^ mask].word, sizeof value);
    return value;
}

#define __expf expf
#define fast_exp2 exp2f

inline void sincospif(float x, float *sine, float *cosine) {
    *sine = (float)sin(M_PI * x);
    *cosine = (float)cos(M_PI * x);
}

inline char *shared_memory() {
    return emulator::shared();
}

inline uint32_t pack_bf16(float low, float high) {
    return f32_to_bf16(low) | (uint32_t)f32_to_bf16(high) << 16;
}

using emulator::await_copies;
using emulator::copy_async;

/* The layouts of these two are those of the PTX manual: "ldmatrix", and "Matrix Fragments for
 * mma.m16n8k16 with floating point type". */
template <bool TRANSPOSED> void load_matrices(uint32_t (&out)[4], const uint16_t *row) {
    emulator::check_shared(row);
    emulator::Offer offer = {};
    memcpy(offer.registers, row, 16);
    const emulator::Offer *rows = emulator::meet(offer, 101 + TRANSPOSED);
    int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4;
    for (int matrix = 0; matrix < 4; matrix++, rows += 8) {
        auto at = [&](int i, int j) { return rows[i].registers[j / 2] >> j % 2 * 16 & 0xffff; };
        out[matrix] = TRANSPOSED ? at(2 * pair, group) | at(2 * pair + 1, group) << 16
                                 : rows[group].registers[pair];
    }
}

inline void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    static const bool broken = emulator::plants("tensor core");
    if (broken) b1 = 0;
    const emulator::Offer *all = emulator::meet({0, {a[0], a[1], a[2], a[3], b0, b1}}, 103);
    for (int i = 0; i < 4; i++) {
        int row = threadIdx.x % 32 / 4 + i / 2 * 8, col = threadIdx.x % 4 * 2 + i % 2;
        for (int k = 0; k < 16; k++) {
            uint32_t left = all[row % 8 * 4 + k % 8 / 2].registers[row / 8 + k / 8 * 2];
            uint32_t right = all[col * 4 + k % 8 / 2].registers[4 + k / 8];
            c[i] += bf16_to_f32((uint16_t)(left >> k % 2 * 16)) *
                    bf16_to_f32((uint16_t)(right >> k % 2 * 16));
        }
    }
}
