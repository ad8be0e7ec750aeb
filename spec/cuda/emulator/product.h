/* What the stand-ins for cuBLAS and cuBLASLt share. */
#pragma once

#include <cublas_v2.h>

#include "spec/cuda/emulator/internal.h"

namespace emulator {

/* Matrices stored by columns. */
struct Stored {
    const void *data;
    cudaDataType type;
    int64_t rows, cols, leading, stride;

    int64_t size() const { return type == CUDA_R_32F ? 4 : 2; }
    int64_t span() const { return (cols - 1) * leading + rows; }
    bool is_valid(int64_t batch) const {
        return leading >= std::max<int64_t>(1, rows) && (uintptr_t)data % size() == 0 &&
               (rows * cols * batch == 0 ||
                is_device(data, ((batch - 1) * stride + span()) * size()));
    }
    bool is_aligned() const { return (uintptr_t)data % 16 == 0 && leading * size() % 16 == 0; }
    float get(int64_t at) const {
        return type == CUDA_R_32F ? ((const float *)data)[at]
                                  : bf16_to_f32(((const uint16_t *)data)[at]);
    }
    void set(int64_t at, float value) const {
        if (type == CUDA_R_32F) ((float *)data)[at] = value;
        if (type != CUDA_R_32F) ((uint16_t *)data)[at] = f32_to_bf16(value);
    }
};

/* TF32 keeps 10 bits of the fraction. */
inline float shorten(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x1000) & ~0x1fffU;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

struct Product {
    Stored a, b, c;
    bool flip_a, flip_b, tf32;
    int64_t batches;

    int64_t depth() const { return flip_a ? a.rows : a.cols; }

    /* Calls finish(row, column, place in c, sum) for each element. */
    template <class Finish> void run(Finish finish) const {
        for (int64_t item = 0; item < batches * c.cols * c.rows; item++) {
            int64_t i = item % c.rows, j = item / c.rows % c.cols, batch = item / c.rows / c.cols;
            float sum = 0;
            for (int64_t d = 0; d < depth(); d++) {
                float left =
                    a.get(batch * a.stride + (flip_a ? i * a.leading + d : d * a.leading + i));
                float right =
                    b.get(batch * b.stride + (flip_b ? d * b.leading + j : j * b.leading + d));
                sum += tf32 ? shorten(left) * shorten(right) : left * right;
            }
            finish(i, j, batch * c.stride + j * c.leading + i, sum);
        }
    }

    /* `passes` is how often c, or something of its size, is read or written. */
    void count(int passes) const {
        double flops = 2.0 * (double)(batches * c.rows) * (double)(c.cols * depth());
        bool aligned = a.is_aligned() && b.is_aligned() && c.is_aligned() &&
                       (c.rows | c.cols | depth()) * a.size() % 16 == 0;
        counts.product_flops += flops;
        counts.unaligned_flops += aligned ? 0 : flops;
        int64_t bytes =
            (a.rows * a.cols + b.rows * b.cols) * a.size() + passes * c.rows * c.cols * c.size();
        count_library(1, counts.product_bytes, (double)(batches * bytes));
    }
};

} // namespace emulator
