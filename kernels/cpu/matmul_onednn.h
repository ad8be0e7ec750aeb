/* Matrix products by oneDNN. Compiled once, on x86-64: the library picks its own instructions. */
#ifndef LUATRAIN_KERNELS_CPU_MATMUL_ONEDNN_H
#define LUATRAIN_KERNELS_CPU_MATMUL_ONEDNN_H

#include "kernels/backend.h"

typedef enum { ONEDNN_DONE, ONEDNN_DECLINED, ONEDNN_FAILED } OnednnResult;

/* Computes a product that is not empty, and ignores `activation` and `before`. It declines, with c
 * untouched, whatever the library has no tuned code for. Call it outside parallel regions. */
OnednnResult cpu_onednn_multiply(const MatmulArgs *args);

#endif
