/* Functions that lt.kernel has generated: compiling them for a GPU, loading and calling them. */
#include "bind/check.h"
#include "bind/core.h"
#include "core/gpu.h"

#define PROGRAM "luatrain.Program"

typedef struct {
    Device *device;
    const void *function;
    char kinds[FUSED_OPERANDS + 1];
} Program;

static int push_outcome(lua_State *L, KernelError failure) {
    if (!failure) return 1;
    lua_pushnil(L);
    lua_pushstring(L, failure);
    return 2;
}

/* gpu_compile(source, path) -> true once the machine code is written, or nil and the reason */
static int bind_gpu_compile(lua_State *L) {
    const char *source = luaL_checkstring(L, 1), *path = luaL_checkstring(L, 2);
    Error error;
    const CudaModule *cuda = gpu_cuda(&error);
    if (!cuda) return bind_failure(L, &error);
    lua_pushboolean(L, true);
    return push_outcome(L, cuda->compile(source, path));
}

/* load_program(path, name, kinds, device) -> program, or nil and the reason. `kinds` has a letter
 * for each operand: f or b for an f32 or bf16 input, F or B for an output, and n for a number. */
static int bind_load_program(lua_State *L) {
    const char *path = luaL_checkstring(L, 1), *name = luaL_checkstring(L, 2);
    const char *kinds = luaL_checkstring(L, 3);
    size_t count = strlen(kinds);
    if (count == 0 || count > FUSED_OPERANDS || strspn(kinds, "fbFBn") != count ||
        !strchr("FB", kinds[count - 1]))
        bind_error(L, "the kinds must be up to %d letters, and end with an output", FUSED_OPERANDS);
    Device *device = check_device(L, 4);
    Program *program = lua_newuserdata(L, sizeof *program);
    *program = (Program){.device = device};
    memcpy(program->kinds, kinds, count + 1);
    KernelError failure = device->backend->load(path, name, &program->function);
    luaL_setmetatable(L, PROGRAM);
    return push_outcome(L, failure);
}

/* fused(program, operands...); an input has the outputs' rows, or only one */
static int bind_fused(lua_State *L) {
    enum { FIRST = 2 };
    const Program *program = luaL_checkudata(L, 1, PROGRAM);
    int count = (int)strlen(program->kinds);
    Matrix last = output_rows(L, check_tensor(L, FIRST + count - 1), "the result", program->device);
    FusedArgs args = {program->function, {.rows = last.rows, .cols = last.cols}};
    bool flat = true;
    for (int i = 0; i < count; i++) {
        char kind = program->kinds[i];
        if (kind == 'n') {
            args.operands.number[i] = (float)luaL_checknumber(L, FIRST + i);
            continue;
        }
        bool written = kind == 'F' || kind == 'B';
        Matrix m = written ? output_rows(L, check_output(L, FIRST + i), "a result", program->device)
                           : check_rows(L, FIRST + i, "an input", program->device);
        if (m.dtype != (kind == 'f' || kind == 'F' ? DTYPE_F32 : DTYPE_BF16) ||
            m.cols != last.cols || (m.rows != last.rows && (written || m.rows != 1)))
            bind_error(L, "operand %d has the wrong type or shape", i + 1);
        args.operands.data[i] = m.data;
        args.operands.stride[i] = m.rows == last.rows ? m.stride : 0;
        flat = flat && args.operands.stride[i] == last.cols;
    }
    if (flat) args.operands.cols *= last.rows, args.operands.rows = 1;
    LAUNCH(L, program->device, fused, &args);
    return 0;
}

void bind_fused_kernels(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"fused", bind_fused},
        {"gpu_compile", bind_gpu_compile},
        {"load_program", bind_load_program},
        {NULL, NULL},
    };
    luaL_newmetatable(L, PROGRAM);
    lua_pop(L, 1);
    bind_register(L, functions);
}
