/* Computes a cuDNN graph one operation at a time. It knows nothing of attention. */
#include "spec/cuda/emulator/cudnn_descriptors.h"

namespace emulator {

GraphTensor::GraphTensor(const Descriptor *descriptor)
    : id(descriptor->at(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      type(descriptor->at(CUDNN_ATTR_TENSOR_DATA_TYPE)),
      alignment(descriptor->at(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      is_virtual(descriptor->at(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      by_value(descriptor->at(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    for (int axis = 0; axis < 4; axis++) {
        sizes[axis] = descriptor->attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS)[axis];
        strides[axis] = descriptor->attributes.at(CUDNN_ATTR_TENSOR_STRIDES)[axis];
    }
}

int64_t GraphTensor::offset(const Index &index) const {
    return index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2] +
           index[3] * strides[3];
}

size_t GraphTensor::bytes() const {
    int64_t last = offset({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1});
    return (last + 1) * (type == CUDNN_DATA_BFLOAT16 ? 2 : 4);
}

namespace {

using Values = std::vector<float>; /* row by row, whatever the tensor's strides */

template <class Visit> void for_each_index(const Index &sizes, Visit visit) {
    int64_t place = 0;
    for (Index i = {}; i[0] < sizes[0]; i[0]++)
        for (i[1] = 0; i[1] < sizes[1]; i[1]++)
            for (i[2] = 0; i[2] < sizes[2]; i[2]++)
                for (i[3] = 0; i[3] < sizes[3]; i[3]++)
                    visit(i, place++);
}

/* Where an index into `whole` falls in `part`, each of whose elements serves a run of neighbours.
 * That is broadcasting, and it is also how heads share a key head. */
int64_t place_in(const Index &part, const Index &whole, const Index &index) {
    int64_t place = 0;
    for (int axis = 0; axis < 4; axis++) {
        int64_t size = part[axis], i = index[axis];
        place = place * size + (size == whole[axis] ? i : size == 1 ? 0 : i * size / whole[axis]);
    }
    return place;
}

float apply(int64_t mode, const float (&in)[3], int64_t position) {
    switch (mode) {
    case CUDNN_POINTWISE_ADD: return in[0] + in[1];
    case CUDNN_POINTWISE_SUB: return in[0] - in[1];
    case CUDNN_POINTWISE_MUL: return in[0] * in[1];
    case CUDNN_POINTWISE_DIV: return in[0] / in[1];
    case CUDNN_POINTWISE_EXP: return expf(in[0]);
    case CUDNN_POINTWISE_LOG: return logf(in[0]);
    case CUDNN_POINTWISE_CMP_GE: return in[0] >= in[1];
    case CUDNN_POINTWISE_BINARY_SELECT: return in[2] != 0 ? in[0] : in[1];
    case CUDNN_POINTWISE_GEN_INDEX: return (float)position;
    default: fail("this pointwise mode of cuDNN is not emulated");
    }
}

void multiply(const GraphOperation &op, const Values &a, const Values &b, Values &c) {
    const Index &sizes = op.output.sizes;
    int64_t depth = op.inputs[0].sizes[3];
    for_each_index({sizes[0], sizes[1], sizes[2], depth}, [&](const Index &i, int64_t place) {
        const float *row = &b[place_in(op.inputs[1].sizes, {sizes[0], sizes[1], depth, sizes[3]},
                                       {i[0], i[1], i[3], 0})];
        float left = a[place], *sums = &c[place / depth * sizes[3]];
        for (int64_t column = 0; column < sizes[3]; column++)
            sums[column] += left * row[column];
    });
}

Values compute(const GraphOperation &op, const std::vector<const Values *> &in) {
    const GraphTensor &x = op.inputs[0], &y = op.output;
    Values out(y.count());
    if (op.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
        multiply(op, *in[0], *in[1], out);
    } else if (op.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
        for_each_index(y.sizes, [&](const Index &index, int64_t place) {
            float operands[3] = {};
            for (size_t i = 0; i < in.size(); i++)
                operands[i] = (*in[i])[place_in(op.inputs[i].sizes, y.sizes, index)];
            out[place] = apply(op.mode, operands, index[op.axis]);
        });
    } else if (op.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        bool largest = op.mode == CUDNN_REDUCE_TENSOR_MAX;
        out.assign(out.size(), largest ? -INFINITY : 0);
        for_each_index(x.sizes, [&](const Index &index, int64_t place) {
            float &total = out[place_in(y.sizes, x.sizes, index)], value = (*in[0])[place];
            total = largest ? fmaxf(total, value) : total + value;
        });
    } else { /* a reshape: written through one tensor's strides, and read through the other's */
        Values laid_out(std::max(x.bytes(), y.bytes()) / 2, NAN);
        for_each_index(x.sizes, [&](const Index &i, int64_t place) {
            laid_out[x.offset(i)] = (*in[0])[place];
        });
        for_each_index(y.sizes,
                       [&](const Index &i, int64_t place) { out[place] = laid_out[y.offset(i)]; });
    }
    if (y.type == CUDNN_DATA_BFLOAT16)
        for (float &value : out)
            value = bf16_to_f32(f32_to_bf16(value));
    return out;
}

Values read(const GraphTensor &tensor, const void *data) {
    Values values(tensor.count());
    for_each_index(tensor.sizes, [&](const Index &i, int64_t place) {
        values[place] = tensor.type == CUDNN_DATA_BFLOAT16
                            ? bf16_to_f32(((const uint16_t *)data)[tensor.offset(i)])
                            : ((const float *)data)[tensor.offset(i)];
    });
    return values;
}

void write(const GraphTensor &tensor, void *data, const Values &values) {
    for_each_index(tensor.sizes, [&](const Index &i, int64_t place) {
        if (tensor.type == CUDNN_DATA_BFLOAT16)
            ((uint16_t *)data)[tensor.offset(i)] = f32_to_bf16(values[place]);
        else
            ((float *)data)[tensor.offset(i)] = values[place];
    });
}

} // namespace

void run_graph(const std::vector<GraphOperation> &operations,
               const std::map<int64_t, void *> &memory) {
    std::map<int64_t, Values> known;
    for (const GraphOperation &op : operations) {
        std::vector<const Values *> in;
        for (const GraphTensor &input : op.inputs) {
            if (!input.is_virtual) known[input.id] = read(input, memory.at(input.id));
            in.push_back(&known.at(input.id));
        }
        Values &out = known[op.output.id] = compute(op, in);
        if (plants("cudnn gradient") && op.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
            out.assign(out.size(), 0);
        if (!op.output.is_virtual) write(op.output, memory.at(op.output.id), out);
    }
}

} // namespace emulator
