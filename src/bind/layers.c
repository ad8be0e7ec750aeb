/* The fused kernels of a transformer's layers: norms, dropout and the loss. */
#include <float.h>

#include "bind/check.h"
#include "bind/core.h"
#include "bind/deferred.h"

/* Rows with the shape of `like`; absent if the argument is nil. */
static Matrix opt_rows_like(lua_State *L, int index, const char *what, const Tensor *like) {
    if (lua_isnoneornil(L, index)) return (Matrix){0};
    const Tensor *tensor = check_tensor(L, index);
    if (!tensor_same_shape(tensor, like))
        bind_error(L, "%s must be %s, not %s", what, tensor_shape_text(like).text,
                   tensor_shape_text(tensor).text);
    return check_rows(L, index, what, tensor_device(like));
}

static Matrix push_rows(lua_State *L, const Tensor *like, DType dtype) {
    return output_rows(L, push_like(L, like, dtype), "the result", tensor_device(like));
}

static float *push_floats(lua_State *L, Device *device, int64_t count) {
    return tensor_data(push_tensor(L, device, DTYPE_F32, 1, &count));
}

static const float *check_floats(lua_State *L, int index, const char *what, const Device *device,
                                 int64_t count) {
    return check_elements(L, check_contiguous(L, index), what, device, DTYPE_F32, count);
}

/* norm(x, gain, bias?, eps, centred, dtype) -> y, inv_std, mean? */
static int bind_norm(lua_State *L) {
    lua_settop(L, 6);
    NormArgs args = {0};
    Device *device = tensor_device(check_handle(L, 1));
    if (!deferred_makes(check_handle(L, 1), &args.x))
        args.x = check_rows(L, 1, "the input", device);
    args.gain = check_floats(L, 2, "the gain", device, args.x.cols);
    args.bias = opt_elements(L, 3, "the bias", device, DTYPE_F32, args.x.cols);
    args.eps = (float)check_number(L, 4, "eps", 0, FLT_MAX);
    args.y = push_rows(L, check_handle(L, 1), check_dtype(L, 6));
    args.inv_std = push_floats(L, device, args.x.rows);
    if (lua_toboolean(L, 5)) args.mean = push_floats(L, device, args.x.rows);
    deferred_launch_norm(L, check_handle(L, 1), &args);
    return args.mean ? 3 : 2;
}

/* norm_backward(dy, x, gain, inv_std, mean?, residual?, { dgain, add_dgain, dbias, add_dbias,
 * rounded }) -> dx, and with `rounded` its copy in bf16 */
static int bind_norm_backward(lua_State *L) {
    lua_settop(L, 7);
    luaL_checktype(L, 7, LUA_TTABLE);
    check_tensor(L, 1);
    Device *device = tensor_device(check_tensor(L, 2));
    NormBackwardArgs args = {.x = check_rows(L, 2, "the input", device)};
    const Tensor *x = check_tensor(L, 2);
    args.dy = opt_rows_like(L, 1, "the gradient", x);
    args.gain = check_floats(L, 3, "the gain", device, args.x.cols);
    args.inv_std = check_floats(L, 4, "inv_std", device, args.x.rows);
    args.mean = opt_elements(L, 5, "the mean", device, DTYPE_F32, args.x.rows);
    args.residual = opt_rows_like(L, 6, "the residual", x);
    if (args.residual.data && args.residual.dtype != x->dtype)
        bind_error(L, "the residual must have the input's type");
    static const char *const names[] = {"dgain", "add_dgain", "dbias", "add_dbias", "rounded"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        lua_getfield(L, 7, names[i]);
    args.dgain = opt_total(L, 8, "the gain's gradient", device, args.x.cols);
    args.dbias = opt_total(L, 10, "the bias's gradient", device, args.x.cols);
    bool rounds = lua_toboolean(L, 12);
    args.dx = push_rows(L, x, x->dtype);
    if (rounds) args.rounded = push_rows(L, x, DTYPE_BF16);
    LAUNCH(L, device, norm_backward, &args);
    return rounds ? 2 : 1;
}

/* dropout(x, p, key, row_ids?, residual?, dtype) -> out */
static int bind_dropout(lua_State *L) {
    lua_settop(L, 6);
    Device *device = tensor_device(check_tensor(L, 1));
    DropoutArgs args = {.x = check_rows(L, 1, "the input", device)};
    args.dropout.p = (float)check_number(L, 2, "the probability", 0, 1);
    if (args.dropout.p == 1) bind_error(L, "the probability must be below 1");
    args.dropout.key = check_key(L, 3);
    args.dropout.row_ids = opt_elements(L, 4, "the rows' ids", device, DTYPE_I64, args.x.rows);
    args.residual = opt_rows_like(L, 5, "the residual", check_tensor(L, 1));
    args.out = push_rows(L, check_tensor(L, 1), check_dtype(L, 6));
    const Tensor *row_ids = lua_isnil(L, 4) ? NULL : check_tensor(L, 4);
    if (lua_isnil(L, 5) || !deferred_dropout(L, &args, check_tensor(L, 1), check_tensor(L, 5),
                                             row_ids, check_tensor(L, -1)))
        LAUNCH(L, device, dropout, &args);
    return 1;
}

/* cross_entropy(logits, targets, smoothing, grad_scale?, cap?) -> losses
 * The scale is one value, or a vector with one for each row. */
static int bind_cross_entropy(lua_State *L) {
    lua_settop(L, 5);
    Device *device = tensor_device(check_tensor(L, 1));
    bool derives = !lua_isnil(L, 4);
    CrossEntropyArgs args = {.scale_per_row = derives && tensor_count(check_tensor(L, 4)) != 1};
    args.logits = derives ? output_rows(L, check_output(L, 1), "the logits", device)
                          : check_rows(L, 1, "the logits", device);
    if (derives)
        args.grad_scale =
            check_floats(L, 4, "the scale", device, args.scale_per_row ? args.logits.rows : 1);
    if (!lua_isnil(L, 5)) args.cap = (float)check_number(L, 5, "the cap", 0, FLT_MAX);
    args.targets = check_elements(L, check_contiguous(L, 2), "the targets", device, DTYPE_I32,
                                  args.logits.rows);
    args.smoothing = (float)check_number(L, 3, "the label smoothing", 0, 1);
    args.losses = push_floats(L, device, args.logits.rows);
    LAUNCH(L, device, cross_entropy, &args);
    return 1;
}

void bind_layers(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"norm", bind_norm},
        {"norm_backward", bind_norm_backward},
        {"dropout", bind_dropout},
        {"cross_entropy", bind_cross_entropy},
        {NULL, NULL},
    };
    bind_register(L, functions);
}
