/* CUB's radix sort, alone in a file as it is slow to compile. */
#include "kernels/cuda/cub.cuh"

#include <cub/device/device_radix_sort.cuh>

bool cub_sort(Pairs &pairs, int bits) {
    cub::DoubleBuffer<uint32_t> keys(pairs.keys, pairs.spare_keys),
        values(pairs.values, pairs.spare_values);
    if (!CUDA(cub::DeviceRadixSort::SortPairs(pairs.workspace, pairs.workspace_bytes, keys, values,
                                              (int)pairs.count, 0, bits, cuda_stream())))
        return false;
    if (keys.selector != 0) std::swap(pairs.keys, pairs.spare_keys);
    if (values.selector != 0) std::swap(pairs.values, pairs.spare_values);
    return true;
}
