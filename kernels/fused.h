/* The argument of a function that lt.kernel generates. It includes nothing, for NVRTC's sake. */
#ifndef LUATRAIN_KERNELS_FUSED_H
#define LUATRAIN_KERNELS_FUSED_H

enum { FUSED_OPERANDS = 17 }; /* 8 inputs, their gradients, and the result's */

/* The function knows which operands are tensors, and of what type. A stride of 0 repeats a row. */
typedef struct {
    long long rows, cols;
    void *data[FUSED_OPERANDS];
    long long stride[FUSED_OPERANDS];
    float number[FUSED_OPERANDS];
} FusedOperands;

#endif
