/* Takes the place of attention_cudnn.cu in a build without cuDNN's headers. */
#include "kernels/cuda/attention.cuh"

bool attention_cudnn(const AttentionArgs &, const AttentionBackwardArgs *) {
    return false;
}

CudnnStatus cudnn_status() {
    return {false, nullptr, "this build lacks it", nullptr, 0, 0};
}
