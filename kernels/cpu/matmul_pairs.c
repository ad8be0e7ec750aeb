/* Packs bf16 factors for the dot-product instruction. Two neighbours in depth make one 32-bit
 * word, which then moves as a float would. An odd depth ends with a zero. */
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/transpose.h"

#ifdef __AVX512BF16__

INLINE __mmask32 first_lanes(int64_t count) {
    return count >= 32 ? UINT32_MAX : count > 0 ? (1U << count) - 1 : 0;
}

/* LANES words of a line whose elements are adjacent. */
INLINE Vec load_words(const Factor *x, int64_t line, int64_t word) {
    const uint16_t *from = (const uint16_t *)x->data + line * x->line_stride + 2 * word;
    return (Vec)_mm512_maskz_loadu_epi16(first_lanes(x->depth - 2 * word), from);
}

/* One word of each of LANES adjacent lines. */
INLINE Vec zip_words(const uint16_t *even, int64_t depth_stride, __mmask16 lines, bool has_odd) {
    VecBits low = (VecBits)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lines, even));
    if (!has_odd) return (Vec)low;
    __m256i odd = _mm256_maskz_loadu_epi16(lines, even + depth_stride);
    return (Vec)(low | (VecBits)_mm512_cvtepu16_epi32(odd) << 16);
}

void KERNEL(pair_lines)(const Factor *x, float *to, int64_t stride) {
    const Factor from = *x; /* a copy, which the stores cannot alias */
    for (int64_t line = 0; line < from.lines; line++)
        for (int64_t word = 0; 2 * word < from.depth; word += LANES)
            vec_store(to + line * stride + word, load_words(&from, line, word));
}

/* A store that passes the width is overwritten by the next word's. */
INLINE void zip_panels(Factor x, int64_t width, float *to, int64_t stride) {
    enum {
        GROUP = 8
    }; /* words that go together, so that each visit to a panel fills cache lines */
    for (int64_t first = 0; 2 * first < x.depth; first += GROUP) {
        int64_t end = min64(first + GROUP, divide_up(x.depth, 2));
        float *panel = to;
        for (int64_t line = 0; line < x.lines; line += width, panel += stride) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < width; i += LANES) {
                __mmask16 lines = (__mmask16)first_lanes(x.lines - line - i);
                const uint16_t *even = (const uint16_t *)x.data + line + i;
                for (int64_t word = first; word < end; word++)
                    vec_store(panel + word * width + i,
                              zip_words(even + 2 * word * x.depth_stride, x.depth_stride, lines,
                                        2 * word + 1 < x.depth));
            }
        }
    }
}

void KERNEL(pair_row_panels)(const Factor *a, float *to, int64_t stride) {
    zip_panels(*a, TILE_ROWS, to, stride);
}

void KERNEL(pair_col_panels)(const Factor *b, float *to, int64_t stride) {
    const Factor from = *b;
    int64_t words = divide_up(from.depth, 2);
    if (from.line_stride == 1) {
        zip_panels(from, TILE_COLS, to, stride);
        return;
    }
    for (int64_t line = 0; line < from.lines; line += LANES) {
        float *column = to + line / TILE_COLS * stride + line % TILE_COLS;
        for (int64_t word = 0; word < words; word += LANES) {
            Vec square[LANES];
#pragma GCC unroll 16
            for (int64_t i = 0; i < LANES; i++)
                square[i] = line + i < from.lines ? load_words(&from, line + i, word) : (Vec){0};
            transpose(square);
#pragma GCC unroll 16
            for (int64_t i = 0; i < LANES; i++)
                if (word + i < words) vec_store(column + (word + i) * TILE_COLS, square[i]);
        }
    }
}

#endif
