/* Attention as a graph of cuDNN's operations. cuDNN picks its fused kernels by matching a pattern,
 * so the operations and the types between them are those that NVIDIA's front end gives it. */
#pragma once

#include <array>

#include "kernels/cuda/attention_cudnn_library.cuh"

namespace {

/* The tensors that a call binds. The matrices come first; the last three are floats on the host. */
enum Port { Q, K, V, OUT, DOUT, DQ, DK, DV, LOG_SUMS, ROW_DOTS, SCALE, ONE, MASKED, PORTS };
constexpr int MATRICES = LOG_SUMS;
constexpr int64_t ALIGNMENT_BYTES = 16, FIRST_ID = 1;

/* All that a plan depends on. */
struct Problem {
    int64_t backward, causal, sequences, length, heads, kv_heads, head_size;
    std::array<int64_t, MATRICES> row_strides;
};

using Sizes = std::array<int64_t, 4>; /* for sequence, head, row and column */

Sizes dense(Sizes sizes) {
    return {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1};
}

Sizes transposed(Sizes sizes) {
    return {sizes[0], sizes[1], sizes[3], sizes[2]};
}

struct Node {
    Descriptor descriptor;
    Sizes sizes, strides;
};

class Graph : public Descriptors {
  public:
    std::vector<Descriptor> operations;
    std::vector<int64_t> ports; /* those in use */

    explicit Graph(const Problem &problem) : p(problem) { p.backward ? backward() : forward(); }

  private:
    static constexpr cudnnDataType_t F32 = CUDNN_DATA_FLOAT, BF16 = CUDNN_DATA_BFLOAT16;
    const Problem p;
    int64_t next_id = PORTS;

    /* An id beyond the ports makes a virtual tensor, which lies between two operations. */
    Node tensor(int64_t id, cudnnDataType_t type, Sizes sizes, Sizes strides) {
        Descriptor made = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
        set(made, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type);
        set(made, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes.data(), sizes.size());
        set(made, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.data(), strides.size());
        set(made, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, FIRST_ID + id);
        set(made, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, ALIGNMENT_BYTES);
        set(made, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= PORTS);
        set(made, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, id >= SCALE && id < PORTS);
        if (id < PORTS) ports.push_back(id);
        return {finalize(made), sizes, strides};
    }

    Node between(Sizes sizes, cudnnDataType_t type = F32) {
        return tensor(next_id++, type, sizes, dense(sizes));
    }

    Node matrix(Port port, int64_t heads, bool transpose = false) {
        int64_t stride = p.row_strides[port];
        Sizes sizes = {p.sequences, heads, p.length, p.head_size};
        Sizes strides = {p.length * stride, p.head_size, stride, 1};
        return transpose ? tensor(port, BF16, transposed(sizes), transposed(strides))
                         : tensor(port, BF16, sizes, strides);
    }

    Sizes per_query(int64_t columns) const { return {p.sequences, p.heads, p.length, columns}; }
    Node statistic(Port port) { return tensor(port, F32, per_query(1), dense(per_query(1))); }
    Node scalar(Port port) { return tensor(port, F32, {1, 1, 1, 1}, {1, 1, 1, 1}); }

    Node multiply(const Node &a, const Node &b, const Node &c) {
        Descriptor how = create(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
        set(how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, F32);
        Descriptor operation = create(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
        link(operation, CUDNN_ATTR_OPERATION_MATMUL_DESC, finalize(how));
        link(operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor);
        link(operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor);
        link(operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, c.descriptor);
        operations.push_back(finalize(operation));
        return c;
    }

    Node pointwise(cudnnPointwiseMode_t mode, const std::vector<Node> &inputs, const Node &y,
                   int64_t axis = 0) {
        const cudnnBackendAttributeName_t names[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                     CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                     CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
        Descriptor how = create(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
        set(how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode);
        set(how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
            mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : F32);
        if (mode == CUDNN_POINTWISE_GEN_INDEX)
            set(how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
        Descriptor operation = create(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
        link(operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(how));
        for (size_t i = 0; i < inputs.size(); i++)
            link(operation, names[i], inputs[i].descriptor);
        link(operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.descriptor);
        operations.push_back(finalize(operation));
        return y;
    }

    Node map(cudnnPointwiseMode_t mode, const std::vector<Node> &inputs,
             cudnnDataType_t type = F32) {
        return pointwise(mode, inputs, between(inputs[0].sizes, type));
    }

    Node reduce(cudnnReduceTensorOp_t op, const Node &x, const Node &y) {
        Descriptor how = create(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
        set(how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, F32);
        set(how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, op);
        Descriptor operation = create(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
        link(operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalize(how));
        link(operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor);
        link(operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y.descriptor);
        operations.push_back(finalize(operation));
        return y;
    }

    /* A reshape views the same elements through other strides. */
    Node transpose(const Node &x, cudnnDataType_t type) {
        Node y = tensor(next_id++, type, transposed(x.sizes), transposed(x.strides));
        Descriptor operation = create(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
        link(operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor);
        link(operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y.descriptor);
        operations.push_back(finalize(operation));
        return y;
    }

    Node mask(const Node &scores) {
        if (!p.causal) return scores;
        auto index = [&](int64_t axis) {
            return pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores},
                             between(scores.sizes, CUDNN_DATA_INT32), axis);
        };
        Node seen = map(CUDNN_POINTWISE_CMP_GE, {index(2), index(3)}, CUDNN_DATA_BOOLEAN);
        return map(CUDNN_POINTWISE_BINARY_SELECT, {scores, scalar(MASKED), seen});
    }

    Node scores_of(const Node &q, const Node &k_transposed, const Node &scale) {
        Node products = multiply(q, k_transposed, between(per_query(p.length)));
        return map(CUDNN_POINTWISE_MUL, {products, scale});
    }

    void forward() {
        Node q = matrix(Q, p.heads), k = matrix(K, p.kv_heads, true), v = matrix(V, p.kv_heads);
        Node scores = mask(scores_of(q, k, scalar(SCALE)));
        Node largest = reduce(CUDNN_REDUCE_TENSOR_MAX, scores, between(per_query(1)));
        Node powers = map(CUDNN_POINTWISE_EXP, {map(CUDNN_POINTWISE_SUB, {scores, largest})});
        Node sums = reduce(CUDNN_REDUCE_TENSOR_ADD, powers, between(per_query(1)));
        Node logs = map(CUDNN_POINTWISE_LOG, {sums});
        pointwise(CUDNN_POINTWISE_ADD, {largest, logs}, statistic(LOG_SUMS));
        Node weights = map(CUDNN_POINTWISE_DIV, {powers, sums}, BF16);
        multiply(weights, v, matrix(OUT, p.heads));
    }

    /* dk or dv: a^T b, summed over the heads that share a key head. */
    void key_gradient(Port port, const Node &a, const Node &b) {
        bool grouped = p.heads != p.kv_heads;
        Node result = matrix(port, p.kv_heads), flipped = transpose(a, BF16);
        Node each = multiply(flipped, b, grouped ? between(b.sizes, BF16) : result);
        if (grouped) reduce(CUDNN_REDUCE_TENSOR_ADD, each, result);
    }

    /* The last product goes straight to dq, which selects the deterministic kernels. With an f32
     * tensor in between, cuDNN would sum into that by atomics. */
    void backward() {
        Node q = matrix(Q, p.heads), k = matrix(K, p.kv_heads, true);
        Node v = matrix(V, p.kv_heads, true), dout = matrix(DOUT, p.heads), scale = scalar(SCALE);
        Sizes strides = dense(dout.sizes);
        strides[2] *= p.heads; /* as the front end has it; the terms are never stored */
        Node terms = tensor(next_id++, F32, dout.sizes, strides);
        pointwise(CUDNN_POINTWISE_MUL, {dout, matrix(OUT, p.heads)}, terms);
        Node dots = reduce(CUDNN_REDUCE_TENSOR_ADD, terms, between(per_query(1)));
        dots = pointwise(CUDNN_POINTWISE_MUL, {dots, scalar(ONE)}, statistic(ROW_DOTS));

        Node logs = map(CUDNN_POINTWISE_SUB, {scores_of(q, k, scale), statistic(LOG_SUMS)});
        Node weights = map(CUDNN_POINTWISE_EXP, {mask(logs)});
        key_gradient(DV, weights, dout);

        Node dweights = multiply(dout, v, between(weights.sizes));
        Node centred = map(CUDNN_POINTWISE_SUB, {dweights, dots});
        Node dscores = map(CUDNN_POINTWISE_MUL, {centred, weights});
        Node dproducts = map(CUDNN_POINTWISE_MUL, {dscores, scale});
        key_gradient(DK, dproducts, q);
        Node keys = transpose(k, F32);
        multiply(dproducts, keys, matrix(DQ, p.heads));
    }
};

/* A graph, and the first of the engines that cuDNN's heuristics propose which takes it. Nothing is
 * timed, so the choice is the same in every run. */
struct Plan {
    Graph graph;
    Descriptor descriptor = nullptr; /* null if cuDNN refused, for the reason in graph.failure */
    int64_t workspace_bytes = 0;

    Plan(cudnnHandle_t handle, const Problem &problem) : graph(problem) {
        for (Descriptor engine : propose_engines(handle)) {
            graph.failure.clear();
            Descriptor plan = graph.create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
            graph.link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine);
            graph.get(graph.finalize(plan), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                      CUDNN_TYPE_INT64, &workspace_bytes, 1);
            if (!graph.ok()) continue;
            descriptor = plan;
            return;
        }
        if (graph.ok()) graph.failure = describe(CUDNN_STATUS_NOT_SUPPORTED);
    }

    std::vector<Descriptor> propose_engines(cudnnHandle_t handle) {
        Descriptor whole = graph.create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
        graph.set(whole, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                  graph.operations.data(), graph.operations.size());
        graph.set(whole, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
        Descriptor heuristics = graph.create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
        graph.link(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.finalize(whole));
        graph.set(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
        std::vector<Descriptor> engines(graph.get(graph.finalize(heuristics),
                                                  CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0));
        for (Descriptor &engine : engines)
            engine = graph.create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        if (engines.empty()) return engines;
        engines.resize(graph.get(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, engines.data(),
                                 (int64_t)engines.size()));
        return engines;
    }

    /* Gives the reason for a failure, or an empty one. */
    std::string run(cudnnHandle_t handle, void *const (&addresses)[PORTS], void *workspace) const {
        std::vector<void *> bound;
        std::vector<int64_t> ids;
        for (int64_t port : graph.ports) {
            bound.push_back(addresses[port]);
            ids.push_back(FIRST_ID + port);
        }
        Descriptors call;
        Descriptor pack = call.create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
        call.set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
        call.set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, bound.data(),
                 bound.size());
        call.set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids.data(),
                 ids.size());
        call.finalize(pack);
        if (call.ok()) call.note(cudnn.BackendExecute(handle, descriptor, pack));
        return call.failure;
    }
};

} // namespace
