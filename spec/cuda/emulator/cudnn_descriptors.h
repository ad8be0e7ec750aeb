/* What the two halves of the stand-in for cuDNN share. */
#pragma once

/* The module finds these by name, as it finds the real ones. */
#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include <array>
#include <map>
#include <vector>

#include "spec/cuda/emulator/internal.h"

namespace emulator {

struct Descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    std::map<cudnnBackendAttributeName_t, std::vector<int64_t>> attributes;

    int64_t at(cudnnBackendAttributeName_t name) const {
        return attributes.count(name) ? attributes.at(name)[0] : 0;
    }
    const Descriptor *linked(cudnnBackendAttributeName_t name) const {
        return (const Descriptor *)at(name);
    }
};

using Index = std::array<int64_t, 4>;

struct GraphTensor {
    int64_t id, type, alignment;
    Index sizes, strides;
    bool is_virtual, by_value;

    explicit GraphTensor(const Descriptor *descriptor);
    int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
    int64_t offset(const Index &index) const;
    size_t bytes() const;
};

struct GraphOperation {
    cudnnBackendDescriptorType_t type;
    int64_t mode, axis;
    std::vector<GraphTensor> inputs;
    GraphTensor output;
};

/* Runs operations, which are in order, on the memory that is bound to the tensors' ids. */
void run_graph(const std::vector<GraphOperation> &operations,
               const std::map<int64_t, void *> &memory);

} // namespace emulator
