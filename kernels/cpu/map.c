/* Cuts views into runs along their last dimension. A run that is strided, or of a type that the
 * arithmetic does not take, passes through a buffer that stays in the first-level cache. */
#include "kernels/cpu/map.h"

#include "kernels/cpu/elements.h"

enum { RUN = 1024, OUT = 3, OPERANDS = 4 };

#define INPUT_COUNT(id, name, inputs) inputs,
static const int input_counts[] = {MAP_OPS(INPUT_COUNT)};
#undef INPUT_COUNT

/* The inputs and then the output, over as few dimensions as their strides allow, innermost first.
 * A scalar or an absent input has no data. */
typedef struct {
    int rank;
    int64_t shape[MAX_RANK], stride[MAX_RANK][OPERANDS];
    Array array[OPERANDS];
} Walk;

typedef union {
    _Alignas(64) float floats[RUN];
    int64_t integers[RUN];
} Buffer;

static void add_dimension(Walk *walk, int64_t size, const int64_t stride[OPERANDS]) {
    int last = walk->rank - 1;
    bool continues = last >= 0;
    for (int i = 0; continues && i < OPERANDS; i++)
        continues = stride[i] == walk->stride[last][i] * walk->shape[last];
    if (continues) {
        walk->shape[last] *= size;
        return;
    }
    walk->shape[walk->rank] = size;
    memcpy(walk->stride[walk->rank++], stride, sizeof walk->stride[0]);
}

static Walk plan_walk(const MapArgs *args) {
    const View *views[OPERANDS] = {[OUT] = &args->out};
    for (int i = 0; i < input_counts[args->op]; i++)
        if (args->in[i].view.data) views[i] = &args->in[i].view;
    Walk walk = {.shape = {1}, .stride = {{1, 1, 1, 1}}};
    for (int i = 0; i < OPERANDS; i++)
        if (views[i]) walk.array[i] = (Array){views[i]->data, views[i]->dtype};
    for (int d = args->out.rank - 1; d >= 0; d--) {
        int64_t stride[OPERANDS];
        for (int i = 0; i < OPERANDS; i++)
            stride[i] = views[i] ? views[i]->stride[d] : 0;
        if (args->out.shape[d] > 1) add_dimension(&walk, args->out.shape[d], stride);
    }
    if (walk.rank == 0) walk.rank = 1;
    return walk;
}

static Array buffer_array(Buffer *buffer, bool integral) {
    return (Array){buffer, integral ? DTYPE_I64 : DTYPE_F32};
}

static bool is_direct(Array array, int64_t stride, bool integral) {
    return stride == 1 && (integral ? array.dtype == DTYPE_I64 : dtype_is_float(array.dtype));
}

static void fill_buffer(Buffer *buffer, double value, int64_t count, bool integral) {
    for (int64_t i = 0; integral && i < count; i++)
        buffer->integers[i] = (int64_t)value;
    for (int64_t i = 0; !integral && i < count; i++)
        buffer->floats[i] = (float)value;
}

static Array read_run(Array from, int64_t stride, int64_t count, bool integral, Buffer *buffer) {
    if (is_direct(from, stride, integral)) return from;
    if (integral) {
        for (int64_t i = 0; i < count; i++)
            buffer->integers[i] = read_integer(from, i * stride);
    } else if (stride == 0) {
        fill_buffer(buffer, read_float(from, 0), count, false);
    } else {
        for (int64_t i = 0; i < count; i++)
            buffer->floats[i] = read_float(from, i * stride);
    }
    return buffer_array(buffer, integral);
}

static void write_run(Array to, int64_t stride, int64_t count, bool integral,
                      const Buffer *buffer) {
    for (int64_t i = 0; integral && i < count; i++)
        write_integer(to, i * stride, buffer->integers[i]);
    for (int64_t i = 0; !integral && i < count; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the op, in another file, wrote it */
        write_float(to, i * stride, buffer->floats[i]);
}

static void map_run(const MapArgs *args, const Walk *walk, const int64_t at[OPERANDS],
                    int64_t count, Buffer buffers[OPERANDS]) {
    const int64_t *stride = walk->stride[0];
    bool integral = args->integral;
    Array in[3] = {0}, out = array_from(walk->array[OUT], at[OUT]);
    for (int i = 0; i < input_counts[args->op]; i++)
        in[i] = walk->array[i].data ? read_run(array_from(walk->array[i], at[i]), stride[i], count,
                                               integral, &buffers[i])
                                    : buffer_array(&buffers[i], integral);
    bool direct = is_direct(out, stride[OUT], integral);
    if (!direct && args->op == MAP_COPY && in[0].data == &buffers[0]) {
        write_run(out, stride[OUT], count, integral, &buffers[0]);
        return;
    }
    Array result = direct ? out : buffer_array(&buffers[OUT], integral);
    (integral ? KERNEL(map_integers) : KERNEL(map_floats))(args->op, in, result, count);
    if (!direct) write_run(out, stride[OUT], count, integral, &buffers[OUT]);
}

/* Moves `count` elements on, at most to the end of the innermost dimension. */
static void advance(const Walk *walk, int64_t count, int64_t *index, int64_t at[OPERANDS]) {
    for (int d = 0; d < walk->rank; d++, count = 1) {
        bool wraps = index[d] + count == walk->shape[d];
        int64_t steps = wraps ? -index[d] : count;
        index[d] += steps;
        for (int i = 0; i < OPERANDS; i++)
            at[i] += steps * walk->stride[d][i];
        if (!wraps) return;
    }
}

/* Elements `first` up to `end`, in row-major order. */
static void map_range(const MapArgs *args, const Walk *walk, int64_t first, int64_t end) {
    Buffer buffers[OPERANDS];
    for (int i = 0; i < input_counts[args->op]; i++)
        if (!walk->array[i].data)
            fill_buffer(&buffers[i], args->in[i].scalar, min64(RUN, end - first), args->integral);
    int64_t index[MAX_RANK] = {0}, at[OPERANDS] = {0}, rest = first;
    for (int d = 0; d < walk->rank; rest /= walk->shape[d++]) {
        index[d] = rest % walk->shape[d];
        for (int i = 0; i < OPERANDS; i++)
            at[i] += index[d] * walk->stride[d][i];
    }
    while (first < end) {
        int64_t count = min64(RUN, min64(end - first, walk->shape[0] - index[0]));
        map_run(args, walk, at, count, buffers);
        advance(walk, count, index, at);
        first += count;
    }
}

KernelError KERNEL(map)(Stream stream, const MapArgs *args) {
    (void)stream;
    int64_t count = 1;
    for (int d = 0; d < args->out.rank; d++)
        count *= args->out.shape[d];
    if (count == 0) return NULL;
    Walk walk = plan_walk(args);
    int threads = cpu_threads_for(count);
    int64_t share = round_up(divide_up(count, threads), 64);
    CPU_FOR(threads, i, divide_up(count, share),
            map_range(args, &walk, i * share, min64((i + 1) * share, count)));
    return NULL;
}
