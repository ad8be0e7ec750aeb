/* The arithmetic of a reduction, in the host's memory and on the calling thread alone. */
#ifndef LUATRAIN_DIST_COMBINE_H
#define LUATRAIN_DIST_COMBINE_H

#include "dist/collectives.h"

typedef struct {
    CombineOp op;
    DType dtype;
    int64_t count;
    const void *terms; /* two or more arrays, `stride` elements apart */
    int64_t stride;
    int term_count, own_place;
    const void *own; /* stands in for the term at `own_place` */
    void *out;       /* may be `own` */
} CombineArgs;

/* Takes the terms in order. Floats add up in f32, integers wrap, and NaN beats every number. */
void combine(const CombineArgs *args);

#endif
