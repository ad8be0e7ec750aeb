/* The words in which lt.kernel writes for a GPU. NVRTC gets this text after kernels/fused.h. */
typedef float Value;

#define FUNCTION(name, body)                                                                       \
    extern "C" __global__ void name(const FusedOperands o) {                                       \
        long long count = o.rows * o.cols, step = (long long)gridDim.x * blockDim.x;               \
        for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count;            \
             i += step) {                                                                          \
            const long long row = o.rows == 1 ? 0 : i / o.cols, at = i - row * o.cols;             \
            body                                                                                   \
        }                                                                                          \
    }

union Bits {
    float value;
    unsigned bits;
};

static __device__ float widen(unsigned short half) {
    Bits x;
    x.bits = (unsigned)half << 16;
    return x.value;
}

static __device__ unsigned short narrow(float value) {
    Bits x;
    x.value = value;
    return value != value ? 0x7fc0 : (x.bits + 0x7fffU + (x.bits >> 16 & 1U)) >> 16;
}

#define ELEMENT(i, Type) ((Type *)o.data[i])[row * o.stride[i] + at]
#define READ_f32(i) ELEMENT(i, float)
#define READ_bf16(i) widen(ELEMENT(i, unsigned short))
#define READ_number(i) o.number[i]
#define WRITE_f32(i, x) ELEMENT(i, float) = x
#define WRITE_bf16(i, x) ELEMENT(i, unsigned short) = narrow(x)

#ifndef INFINITY
#define INFINITY widen(0x7f80)
#define NAN widen(0x7fc0)
#endif

#define k_constant(x) (x)
#define k_truth(test) ((test) ? 1.0F : 0.0F)
#define k_where(test, yes, no) ((test) != 0.0F ? (yes) : (no))
#define k_abs fabsf
#define k_exp expf
#define k_log logf
#define k_sqrt sqrtf
#define k_tanh tanhf
#define k_sigmoid(x) (1.0F / (1.0F + expf(-(x))))
#define k_softplus(x) (fmaxf(x, 0.0F) + log1pf(expf(-fabsf(x))))
#define k_floor floorf
#define k_sin sinf
#define k_cos cosf
#define k_erf erff
#define k_pow powf
#define k_cdf(x) (0.5F * erfcf(-0.70710678F * (x)))
#define k_bell(x) (k_sigmoid(x) * k_sigmoid(-(x)))
