/* A stand-in for the part of cuDNN's backend API that attention needs. Its workspace sizes are
 * those of version 9.19 on an H100. */
#include <cstdio>
#include <set>

#include "spec/cuda/emulator/cudnn_descriptors.h"

using namespace emulator;

struct cudnnContext {
    cudaStream_t stream;
};

namespace {

struct Attribute {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeType_t type;
    bool needed;
};

#define ATTRIBUTE(owner, name, type, needed)                                                       \
    {                                                                                              \
        CUDNN_ATTR_##owner##_##name, {                                                             \
            CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_TYPE_##type, needed                          \
        }                                                                                          \
    }

const std::map<cudnnBackendAttributeName_t, Attribute> ATTRIBUTES = {
    ATTRIBUTE(TENSOR, DATA_TYPE, DATA_TYPE, true),
    ATTRIBUTE(TENSOR, DIMENSIONS, INT64, true),
    ATTRIBUTE(TENSOR, STRIDES, INT64, true),
    ATTRIBUTE(TENSOR, UNIQUE_ID, INT64, true),
    ATTRIBUTE(TENSOR, BYTE_ALIGNMENT, INT64, true),
    ATTRIBUTE(TENSOR, IS_VIRTUAL, BOOLEAN, false),
    ATTRIBUTE(TENSOR, IS_BY_VALUE, BOOLEAN, false),
    ATTRIBUTE(MATMUL, COMP_TYPE, DATA_TYPE, true),
    ATTRIBUTE(POINTWISE, MODE, POINTWISE_MODE, true),
    ATTRIBUTE(POINTWISE, MATH_PREC, DATA_TYPE, true),
    ATTRIBUTE(POINTWISE, AXIS, INT64, false),
    ATTRIBUTE(REDUCTION, COMP_TYPE, DATA_TYPE, true),
    ATTRIBUTE(REDUCTION, OPERATOR, REDUCTION_OPERATOR_TYPE, true),
    ATTRIBUTE(OPERATION_MATMUL, DESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_MATMUL, ADESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_MATMUL, BDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_MATMUL, CDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_POINTWISE, PW_DESCRIPTOR, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_POINTWISE, XDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_POINTWISE, BDESC, BACKEND_DESCRIPTOR, false),
    ATTRIBUTE(OPERATION_POINTWISE, TDESC, BACKEND_DESCRIPTOR, false),
    ATTRIBUTE(OPERATION_POINTWISE, YDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_REDUCTION, DESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_REDUCTION, XDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_REDUCTION, YDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_RESHAPE, XDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATION_RESHAPE, YDESC, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATIONGRAPH, OPS, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(OPERATIONGRAPH, HANDLE, HANDLE, true),
    ATTRIBUTE(ENGINEHEUR, OPERATION_GRAPH, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(ENGINEHEUR, MODE, HEUR_MODE, true),
    ATTRIBUTE(EXECUTION_PLAN, ENGINE_CONFIG, BACKEND_DESCRIPTOR, true),
    ATTRIBUTE(VARIANT_PACK, WORKSPACE, VOID_PTR, false),
    ATTRIBUTE(VARIANT_PACK, DATA_POINTERS, VOID_PTR, true),
    ATTRIBUTE(VARIANT_PACK, UNIQUE_IDS, INT64, true),
};

const char *last_error = "";

cudnnStatus_t refuse(const char *why, cudnnStatus_t status = CUDNN_STATUS_BAD_PARAM) {
    last_error = why;
    return status;
}

GraphOperation operation_of(const Descriptor &op) {
    auto tensor = [&](cudnnBackendAttributeName_t name) { return GraphTensor(op.linked(name)); };
#define OPERAND(name) tensor(CUDNN_ATTR_OPERATION_##name##DESC)
    if (op.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        return {op.type, 0, 0, {OPERAND(MATMUL_A), OPERAND(MATMUL_B)}, OPERAND(MATMUL_C)};
    if (op.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        return {op.type, 0, 0, {OPERAND(RESHAPE_X)}, OPERAND(RESHAPE_Y)};
    if (op.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        int64_t mode =
            op.linked(CUDNN_ATTR_OPERATION_REDUCTION_DESC)->at(CUDNN_ATTR_REDUCTION_OPERATOR);
        return {op.type, mode, 0, {OPERAND(REDUCTION_X)}, OPERAND(REDUCTION_Y)};
    }
    const Descriptor *how = op.linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    std::vector<GraphTensor> inputs = {OPERAND(POINTWISE_X)};
    for (auto name : {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC})
        if (op.linked(name)) inputs.push_back(tensor(name));
    return {op.type, how->at(CUDNN_ATTR_POINTWISE_MODE), how->at(CUDNN_ATTR_POINTWISE_AXIS), inputs,
            OPERAND(POINTWISE_Y)};
#undef OPERAND
}

bool has_fitting_sizes(const GraphOperation &op) {
    const Index &x = op.inputs[0].sizes, &last = op.inputs.back().sizes, &y = op.output.sizes;
    if (op.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        return op.inputs[0].count() == op.output.count();
    if (op.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        return x == Index{y[0], y[1], y[2], last[2]} && last[0] == y[0] && y[1] % last[1] == 0 &&
               last[3] == y[3];
    bool reduces = op.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR;
    for (const GraphTensor &input : op.inputs)
        for (int axis = 0; axis < 4; axis++)
            if (reduces ? x[axis] % y[axis] != 0
                        : input.sizes[axis] != y[axis] && input.sizes[axis] != 1)
                return false;
    return true;
}

/* What the fused kernels ask of a tensor in device memory. Before version 9.26, some of them
 * silently ignore the strides of a statistic that is not dense. */
bool is_supported(const GraphTensor &t) {
    if (t.alignment < 16) return false;
    if (t.type == CUDNN_DATA_FLOAT)
        return t.strides == Index{t.sizes[1] * t.sizes[2], t.sizes[2], 1, 1};
    int inner = t.strides[3] == 1 ? 3 : 2;
    return t.type == CUDNN_DATA_BFLOAT16 && t.strides[inner] == 1 && t.sizes[inner] % 8 == 0 &&
           t.sizes[inner] <= 128;
}

/* The real library plans for any strides, but its kernels copy rows in units of 16 bytes. */
bool is_aligned(const GraphTensor &t, const void *address) {
    int64_t strides = t.strides[0] | t.strides[1] | std::max(t.strides[2], t.strides[3]);
    return (uintptr_t)address % t.alignment == 0 &&
           (t.type == CUDNN_DATA_FLOAT || strides % 8 == 0);
}

/* A graph, with what its engine needs. A forward pass is one kernel. A backward pass is three: the
 * rows' dot products, the fused kernel and dq's product; and two more sum over grouped heads. */
struct Engine {
    std::vector<GraphOperation> operations;
    std::map<int64_t, GraphTensor> bound;
    int64_t workspace_bytes = 256, launches = 1;
    double flops = 0, share_seen = 1; /* a mask is a causal one, which leaves half */
    bool supported = true;

    explicit Engine(const Descriptor *graph) {
        int products = 0;
        for (int64_t operation : graph->attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
            GraphOperation op = operations.emplace_back(operation_of(*(Descriptor *)operation));
            const GraphTensor &x = op.inputs[0];
            if (op.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR && ++products == 5)
                workspace_bytes += 2 * x.count(), launches += 2;
            if (op.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR && !op.output.is_virtual)
                workspace_bytes += 2 * x.count(), launches++;
            if (op.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                flops += 2.0 * (double)op.output.count() * (double)x.sizes[3];
            if (op.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR &&
                op.mode == CUDNN_POINTWISE_BINARY_SELECT)
                share_seen = 0.5;
            op.inputs.push_back(op.output);
            for (const GraphTensor &tensor : op.inputs) {
                if (!tensor.is_virtual) bound.emplace(tensor.id, tensor);
                supported &= tensor.is_virtual || tensor.by_value || is_supported(tensor);
            }
        }
        supported &= (products == 2 || products == 5) && !plants("cudnn refusal");
    }
};

Engine engine_of(const Descriptor *plan) {
    const Descriptor *config = plan->linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    return Engine(config->linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
}

} // namespace

size_t cudnnGetVersion() {
    return (size_t)setting("EMULATOR_CUDNN_VERSION", 91900);
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_BAD_PARAM       ? "CUDNN_STATUS_BAD_PARAM"
           : status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                                  : "CUDNN_STATUS_INTERNAL_ERROR";
}

void cudnnGetLastErrorString(char *message, size_t size) {
    snprintf(message, size, "%s", last_error);
    last_error = "";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    if (plants("cudnn start")) return refuse("a planted fault", CUDNN_STATUS_INTERNAL_ERROR);
    *handle = new cudnnContext{};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
    *descriptor = (cudnnBackendDescriptor_t) new Descriptor{type, false, {}};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    delete (Descriptor *)descriptor;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements) {
    Descriptor &descriptor = *(Descriptor *)opaque;
    auto known = ATTRIBUTES.find(name);
    if (descriptor.finalized || known == ATTRIBUTES.end() || count < 1 ||
        known->second.owner != descriptor.type || known->second.type != type)
        return refuse("the descriptor does not take this attribute");
    bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    size_t size = wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    std::vector<int64_t> values(count);
    for (int64_t i = 0; i < count; i++) {
        memcpy(&values[i], (const char *)elements + i * size, size);
        if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !((Descriptor *)values[i])->finalized)
            return refuse("the descriptor that is linked is not finalized");
    }
    descriptor.attributes[name] = values;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    Descriptor &descriptor = *(Descriptor *)opaque;
    for (auto [name, attribute] : ATTRIBUTES) {
        if (attribute.owner != descriptor.type) continue;
        if (attribute.needed && !descriptor.attributes.count(name))
            return refuse("an attribute is missing");
        if (name == CUDNN_ATTR_TENSOR_DIMENSIONS || name == CUDNN_ATTR_TENSOR_STRIDES) {
            const std::vector<int64_t> &values = descriptor.attributes[name];
            if (values.size() != 4 || *std::set(values.begin(), values.end()).begin() < 1)
                return refuse("a tensor needs four sizes and strides, all above 0");
        }
    }
    for (auto type :
         {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
          CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR})
        if (descriptor.type == type && !has_fitting_sizes(operation_of(descriptor)))
            return refuse("an operation's sizes do not match");
    descriptor.finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const opaque,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t *count, void *elements) {
    const Descriptor *descriptor = (const Descriptor *)opaque;
    if (!descriptor->finalized) return refuse("the descriptor is not finalized");
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64 && most == 1) {
        *(int64_t *)elements = engine_of(descriptor).workspace_bytes;
        *count = 1;
        return CUDNN_STATUS_SUCCESS;
    }
    if (name != CUDNN_ATTR_ENGINEHEUR_RESULTS || type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
        return refuse("this attribute cannot be read");
    const Descriptor *graph = descriptor->linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    *count = most == 0 || Engine(graph).supported; /* the first count is an upper bound */
    if (*count == 0) last_error = "no engine takes this graph";
    if (*count > 0 && most > 0) {
        Descriptor *config = *(Descriptor **)elements;
        config->attributes[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {(int64_t)graph};
        config->finalized = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque_plan,
                                  cudnnBackendDescriptor_t opaque_pack) {
    const Descriptor *plan = (Descriptor *)opaque_plan, *pack = (Descriptor *)opaque_pack;
    if (!handle || !plan->finalized || !pack->finalized) return refuse("it is not finalized");
    if (plants("cudnn call")) return refuse("a planted fault", CUDNN_STATUS_INTERNAL_ERROR);
    Engine engine = engine_of(plan);
    const std::vector<int64_t> &ids = pack->attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS),
                               &data = pack->attributes.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    char *workspace = (char *)pack->at(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    if ((uintptr_t)workspace % 16 != 0 || !is_device(workspace, engine.workspace_bytes))
        return refuse("the workspace is short, misaligned or not on the device");
    std::map<int64_t, void *> memory;
    std::map<int64_t, float> scalars; /* which are read now, and not when the work runs */
    for (size_t i = 0; i < ids.size() && ids.size() == data.size(); i++)
        memory[ids[i]] = (void *)data[i];
    for (const auto &[id, tensor] : engine.bound) {
        void *address = memory[id];
        if (!address || is_device(address, tensor.bytes()) == tensor.by_value)
            return refuse("a tensor is missing, short, or in the wrong memory");
        if (tensor.by_value) scalars[id] = *(float *)address;
        if (!tensor.by_value && !is_aligned(tensor, address))
            return refuse("a tensor is misaligned");
    }
    double bytes = 2 * (double)engine.workspace_bytes; /* written, and read again */
    for (const auto &[id, tensor] : engine.bound)
        bytes += (double)tensor.count() * (tensor.type == CUDNN_DATA_FLOAT ? 4 : 2);
    counts.attention_flops += engine.flops * engine.share_seen;
    count_library((int)engine.launches, counts.attention_bytes, bytes);
    enqueue(handle->stream, [=]() mutable {
        for (auto &[id, value] : scalars)
            memory[id] = &value;
        memset(workspace, 0xff, engine.workspace_bytes);
        run_graph(engine.operations, memory);
        memset(workspace, 0xff, engine.workspace_bytes);
    });
    return CUDNN_STATUS_SUCCESS;
}
