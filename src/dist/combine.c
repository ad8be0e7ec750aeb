#include "dist/combine.h"

#include <math.h>

enum { BLOCK = 1024 };

static void *term_at(const CombineArgs *args, int place, int64_t first) {
    return place == args->own_place
               ? element_at(args->own, args->dtype, first)
               : element_at(args->terms, args->dtype, place * args->stride + first);
}

static const float *as_floats(const void *data, DType dtype, int count, float *room) {
    if (dtype == DTYPE_F32) return data;
    for (int i = 0; i < count; i++)
        room[i] = bf16_to_f32(((const uint16_t *)data)[i]);
    return room;
}

static void fold_floats(CombineOp op, int count, const float *a, const float *b, float *out) {
    if (op == COMBINE_SUM) {
        for (int i = 0; i < count; i++)
            out[i] = a[i] + b[i];
        return;
    }
    for (int i = 0; i < count; i++)
        out[i] = isnan(a[i]) || (op == COMBINE_MAX ? a[i] > b[i] : a[i] < b[i]) ? a[i] : b[i];
}

static void combine_floats(const CombineArgs *args, int64_t first, int count) {
    float total[BLOCK], room[BLOCK];
    void *out = element_at(args->out, args->dtype, first);
    const float *so_far = as_floats(term_at(args, 0, first), args->dtype, count, total);
    for (int place = 1; place < args->term_count; place++) {
        const float *term = as_floats(term_at(args, place, first), args->dtype, count, room);
        float *target = args->dtype == DTYPE_F32 && place == args->term_count - 1 ? out : total;
        fold_floats(args->op, count, so_far, term, target);
        so_far = target;
    }
    for (int i = 0; args->dtype == DTYPE_BF16 && i < count; i++)
        ((uint16_t *)out)[i] = f32_to_bf16(so_far[i]);
}

static int64_t integer_at(const void *data, DType dtype) {
    if (dtype == DTYPE_I64) return *(const int64_t *)data;
    return dtype == DTYPE_I32 ? *(const int32_t *)data : *(const uint8_t *)data;
}

static void combine_integer(const CombineArgs *args, int64_t at) {
    int64_t total = integer_at(term_at(args, 0, at), args->dtype);
    for (int place = 1; place < args->term_count; place++) {
        int64_t term = integer_at(term_at(args, place, at), args->dtype);
        if (args->op == COMBINE_SUM)
            total = (int64_t)((uint64_t)total + (uint64_t)term);
        else if (args->op == COMBINE_MAX ? term > total : term < total)
            total = term;
    }
    switch (args->dtype) {
    case DTYPE_I64: ((int64_t *)args->out)[at] = total; break;
    case DTYPE_I32: ((int32_t *)args->out)[at] = (int32_t)total; break;
    default: ((uint8_t *)args->out)[at] = (uint8_t)total;
    }
}

void combine(const CombineArgs *args) {
    if (dtype_is_float(args->dtype)) {
        for (int64_t first = 0; first < args->count; first += BLOCK)
            combine_floats(args, first,
                           args->count - first < BLOCK ? (int)(args->count - first) : BLOCK);
    } else {
        for (int64_t at = 0; at < args->count; at++)
            combine_integer(args, at);
    }
}
