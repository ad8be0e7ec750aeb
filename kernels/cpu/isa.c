#include "kernels/cpu/isa.h"

extern const Backend cpu_backend_avx512bf16, cpu_backend_avx512, cpu_backend_avx2,
    cpu_backend_portable, cpu_backend_wide;

const CpuIsa *cpu_isas(void) {
    static CpuIsa isas[6];
    CpuIsa *next = isas;
#ifdef __x86_64__
    __attribute__((unused)) bool avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#ifdef HAVE_BF16_ISA
    if (avx512 && __builtin_cpu_supports("avx512bf16"))
        *next++ = (CpuIsa){"avx512bf16", &cpu_backend_avx512bf16, true};
#endif
#ifndef HAVE_WIDE_ISA
    if (avx512) *next++ = (CpuIsa){"avx512", &cpu_backend_avx512, false};
#endif
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        *next++ = (CpuIsa){"avx2", &cpu_backend_avx2, false};
#endif
    *next++ = (CpuIsa){"portable", &cpu_backend_portable, false};
#ifdef HAVE_WIDE_ISA
    *next++ = (CpuIsa){"wide", &cpu_backend_wide, false};
#endif
    next->name = NULL;
    return isas;
}
