/* The optimizers' passes over runs of weights. */
#include <float.h>

#include "bind/check.h"
#include "bind/core.h"

/* An update's arguments: the tensors that it changes, then its settings. */
enum { RUN = 1, SETTINGS };

/* The memory of a tensor in the table RUN. The tensor stays on the stack, which keeps it alive. */
static void *field_elements(lua_State *L, const char *name, bool written, const Device *device,
                            DType dtype, int64_t count) {
    lua_getfield(L, RUN, name);
    const Tensor *tensor = written ? check_output(L, -1) : check_tensor(L, -1);
    return check_elements(L, tensor, name, device, dtype, count);
}

static bool has_field(lua_State *L, int table, const char *name) {
    lua_getfield(L, table, name);
    bool present = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return present;
}

static double setting(lua_State *L, const char *name, double high) {
    lua_getfield(L, SETTINGS, name);
    double value = check_number(L, -1, name, 0, high);
    lua_pop(L, 1);
    return value;
}

static Device *check_update(lua_State *L, Update *update) {
    luaL_checktype(L, RUN, LUA_TTABLE);
    luaL_checktype(L, SETTINGS, LUA_TTABLE);
    lua_getfield(L, RUN, "weights");
    const Tensor *weights = check_tensor(L, -1);
    Device *device = tensor_device(weights);
    int64_t count = update->count = tensor_count(weights);
    update->weights = field_elements(L, "weights", true, device, DTYPE_F32, count);
    update->grads = field_elements(L, "grads", false, device, DTYPE_F32, count);
    update->grad_scale = field_elements(L, "grad_scale", false, device, DTYPE_F32, 1);
    if (has_field(L, RUN, "rounded"))
        update->rounded = field_elements(L, "rounded", true, device, DTYPE_BF16, count);
    update->lr = setting(L, "lr", FLT_MAX);
    update->weight_decay = setting(L, "weight_decay", FLT_MAX);
    return device;
}

/* adam({ weights, grads, grad_scale, rounded?, mean, square, step },
 *      { lr, weight_decay, beta1, beta2, eps, decoupled }) */
static int bind_adam(lua_State *L) {
    AdamArgs args = {0};
    Device *device = check_update(L, &args.update);
    args.mean = field_elements(L, "mean", true, device, DTYPE_F32, args.update.count);
    args.square = field_elements(L, "square", true, device, DTYPE_F32, args.update.count);
    args.step = field_elements(L, "step", false, device, DTYPE_I64, 1);
    args.beta1 = setting(L, "beta1", 1);
    args.beta2 = setting(L, "beta2", 1);
    if (args.beta1 == 1 || args.beta2 == 1) bind_error(L, "beta1 and beta2 must be below 1");
    args.eps = setting(L, "eps", FLT_MAX);
    args.decoupled = has_field(L, SETTINGS, "decoupled");
    LAUNCH(L, device, adam, &args);
    return 0;
}

/* sgd({ weights, grads, grad_scale, rounded?, velocity? },
 *     { lr, weight_decay, momentum, nesterov }) */
static int bind_sgd(lua_State *L) {
    SgdArgs args = {0};
    Device *device = check_update(L, &args.update);
    if (has_field(L, RUN, "velocity"))
        args.velocity = field_elements(L, "velocity", true, device, DTYPE_F32, args.update.count);
    args.momentum = setting(L, "momentum", 1);
    args.nesterov = has_field(L, SETTINGS, "nesterov");
    LAUNCH(L, device, sgd, &args);
    return 0;
}

/* sum_squares(x, total); adds to total */
static int bind_sum_squares(lua_State *L) {
    const Tensor *x = check_contiguous(L, 1);
    Device *device = tensor_device(x);
    SumSquaresArgs args = {.count = tensor_count(x)};
    args.x = check_elements(L, x, "the input", device, DTYPE_F32, args.count);
    args.out = check_elements(L, check_output(L, 2), "the total", device, DTYPE_F32, 1);
    LAUNCH(L, device, sum_squares, &args);
    return 0;
}

void bind_optimizers(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"adam", bind_adam},
        {"sgd", bind_sgd},
        {"sum_squares", bind_sum_squares},
        {NULL, NULL},
    };
    bind_register(L, functions);
}
