/* A stand-in for CUB's radix sort, in place of kernels/cuda/cub.cu. As the real one may, it ruins
 * the spares, and leaves its result in either buffer. */
#include <vector>

#include "kernels/cuda/cub.cuh"
#include "spec/cuda/emulator/internal.h"

using namespace emulator;

bool cub_sort(Pairs &pairs, int bits) {
    int passes = (bits + 7) / 8;
    size_t needed = 1024 * passes + pairs.count / 8, bytes = pairs.count * sizeof(uint32_t);
    if (!pairs.workspace) {
        pairs.workspace_bytes = needed;
        return true;
    }
    bool valid = bits >= 1 && bits <= 32 && pairs.count <= INT32_MAX &&
                 pairs.workspace_bytes >= needed && is_device(pairs.workspace, needed);
    for (uint32_t *array : {pairs.keys, pairs.values, pairs.spare_keys, pairs.spare_values})
        valid = valid && is_device(array, bytes);
    if (!valid) return cuda_fail("cub::DeviceRadixSort::SortPairs", "invalid argument");
    /* Two memsets, a histogram and its scan, and then a memset and a kernel for each 8 bits. */
    count_library(4 + 2 * passes, counts.other_bytes, (double)bytes * (1 + 4 * passes));
    Pairs from = pairs;
    if (passes % 2 != 0) {
        std::swap(pairs.keys, pairs.spare_keys);
        std::swap(pairs.values, pairs.spare_values);
    }
    enqueue(cuda_stream(), [=, to = pairs] {
        std::vector<std::pair<uint32_t, uint32_t>> all;
        for (int64_t i = 0; i < from.count; i++)
            all.emplace_back(from.keys[i], from.values[i]);
        uint32_t mask = plants("sort") ? 1 : UINT32_MAX >> (32 - bits);
        std::stable_sort(all.begin(), all.end(),
                         [=](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
        memset(to.workspace, 0xff, needed);
        for (int64_t i = 0; i < to.count; i++) {
            std::tie(to.keys[i], to.values[i]) = all[i];
            to.spare_keys[i] = to.spare_values[i] = UINT32_MAX;
        }
    });
    return true;
}
