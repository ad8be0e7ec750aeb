---Fused element-wise ops, written in Lua.
local autograd = require("luatrain.autograd")
local compile = require("luatrain.kernel.compile")
local core = require("luatrain._core")
local elementwise = require("luatrain.ops.elementwise")
local graph = require("luatrain.kernel.graph")
local log = require("luatrain.util.log")
local protect = require("luatrain.util.protect")
local scope = require("luatrain.tensor.scope")

local MOST_INPUTS = 8

---@alias luatrain.MathTable table<string, function>

---Puts other functions in `math`.
---@param functions luatrain.MathTable
---@return luatrain.MathTable earlier
local function swap_math(functions)
  local earlier = {}
  for name, fn in pairs(functions) do
    earlier[name] = math[name]
    rawset(math, name, fn)
  end
  return earlier
end

---@param fn function
---@param count integer
---@return luatrain.Node
local function trace(fn, count)
  local inputs, tracing = {}, {}
  for i = 1, count do
    inputs[i] = graph.input(i)
  end
  for name, traced in pairs(graph.MATH) do
    local plain = math[name]
    tracing[name] = function(a, b, ...)
      if not (graph.is_node(a) or graph.is_node(b)) then
        return plain(unpack({ a, b, ... }))
      elseif name == "max" or name == "min" then
        return ... and tracing[name](traced(a, b), ...) or traced(a, b)
      end
      return name == "log" and b and traced(a) / traced(b) or traced(a, b)
    end
  end
  local ok, result, more = protect.call(swap_math, swap_math(tracing), pcall, fn, unpack(inputs))
  if not ok then
    local compares = tostring(result):find("attempt to compare")
    error(compares and result .. ". In a kernel, write lt.where(x:gt(0), a, b)." or result, 0)
  end
  if result == nil or more ~= nil then error("kernel: the function must return one value", 0) end
  return graph.lift(result)
end

---Computes an expression with the generic ops, which find its gradient too.
---@param result luatrain.Node
---@param inputs (Tensor|number)[]
---@param like Tensor of the result's shape and type
---@return Tensor
local function interpret(result, inputs, like)
  local values = {} ---@type table<any, any>
  for _, node in ipairs(graph.order({ result })) do
    local op, a, b = node.op, values[node[1]], values[node[2]]
    local value ---@type any
    if op == "input" or op == "constant" then
      value = op == "input" and inputs[node.value] or node.value
      if not core.is_tensor(value) then
        value = core.map("copy", core.empty({}, "f32", core.device(like)), value --[[@as number]])
      end
    elseif op == "where" then
      value = elementwise.where(a, b, values[node[3]])
    else
      value = op == "cdf" and ((a * math.sqrt(0.5)):erf() + 1) * 0.5 or a[op](a, b)
    end
    values[node] = (value --[[@as Tensor]]):to("f32")
  end
  return values[result]:to(core.dtype(like)):expand(core.shape(like))
end

---@param inputs (Tensor|number)[] integer tensors become f32
---@return Tensor like lazy, of the result's shape and type
---@return string[] kinds
local function examine(inputs)
  local shape, dtype, device, kinds = {}, "bf16", nil, {}
  for i, input in ipairs(inputs) do
    if type(input) == "number" then
      kinds[i] = "number"
    elseif not core.is_tensor(input) then
      error(("kernel: argument %d must be a tensor or a number, not %s"):format(i, type(input)), 0)
    else
      kinds[i] = core.dtype(input) == "bf16" and "bf16" or "f32"
      inputs[i], device = input:to(kinds[i]), core.device(input)
      dtype = kinds[i] == "f32" and "f32" or dtype
      local own = core.shape(input)
      for back = 0, #own - 1 do
        if #shape == back then table.insert(shape, 1, 1) end
        if shape[#shape - back] == 1 then shape[#shape - back] = own[#own - back] end
      end
    end
  end
  if not device then error("kernel: expected a tensor among the arguments", 0) end
  return core.lazy(shape, dtype, device), kinds
end

---@param program userdata
---@param shape integer[]
---@param operands (Tensor|number)[]
local function launch(program, shape, operands)
  local cols = shape[#shape] or 1
  for i, operand in ipairs(operands) do
    if type(operand) ~= "number" then
      local one_row = core.numel(operand) == cols and (cols == 1 or core.size(operand, -1) == cols)
      operands[i] = one_row and core.reshape(operand, { cols }) or core.expand(operand, shape)
    end
  end
  core.fused(program, unpack(operands))
end

---An op for inputs of these kinds; nil and the reason if it cannot be compiled.
---@param result luatrain.Node
---@param kinds string[]
---@param dtype string
---@param device string
---@return function? op which takes the result's shape after the inputs
---@return string? reason
local function specialise(result, kinds, dtype, device)
  local forward, reason = compile({ result }, kinds, { dtype }, device)
  if not forward then return nil, reason end
  local count, backwards = #kinds, {}

  ---@param wanted integer[] the inputs that need gradients
  ---@param types string[] those gradients'
  ---@return userdata
  local function backward_for(wanted, types)
    local gradients, results = graph.derive(result, graph.input(count + 1)), {}
    for i, position in ipairs(wanted) do
      results[i] = gradients[graph.input(position)] or graph.lift(0)
    end
    local inputs = { unpack(kinds) }
    inputs[count + 1] = dtype
    return assert(compile(results, inputs, types, device))
  end

  return autograd.op("kernel", {
    forward = function(ctx, ...)
      local operands = { ... }
      local shape = table.remove(operands)
      local out = core.empty(shape, dtype, device)
      ctx:save(unpack(operands))
      operands[count + 1] = out
      launch(forward, shape, operands)
      return out
    end,
    backward = function(ctx, dy)
      local operands, wanted, types, gradients = { ctx:saved() }, {}, {}, {}
      operands[count + 1] = dy
      for i = 1, count do
        if ctx:needs(i) then
          gradients[i] = core.empty(core.shape(dy), kinds[i], device)
          wanted[#wanted + 1], types[#types + 1] = i, kinds[i]
          operands[#operands + 1] = gradients[i]
        end
      end
      local key = table.concat(wanted, " ")
      backwards[key] = backwards[key] or backward_for(wanted, types)
      launch(backwards[key], core.shape(dy), operands)
      return unpack(gradients, 1, count)
    end,
  })
end

local warned = false

---Makes one fused op, with its gradient, from a function of single elements. The function is traced
---once, with stand-ins that have a tensor's arithmetic and element-wise methods, and that
---`lt.where` and `math` take. The op takes tensors, which broadcast, and numbers.
---@param fn fun(...: any): any
---@return fun(...: Tensor|number): Tensor
local function kernel(fn)
  local about = type(fn) == "function" and debug.getinfo(fn, "u")
  local count = about and not about.isvararg and about.nparams or 0
  if count < 1 or count > MOST_INPUTS then
    error(("kernel: expected a function of 1 to %d named arguments"):format(MOST_INPUTS), 0)
  end
  local result, ops = trace(fn, count), {}

  local function call(...)
    local inputs = { ... }
    if #inputs ~= count then
      error(("kernel: it takes %d arguments, not %d"):format(count, #inputs), 0)
    end
    local like, kinds = examine(inputs)
    local device, variant = core.describe_device(core.device(like))
    local key = table.concat(kinds, " ") .. variant
    if ops[key] == nil then
      local op, reason = specialise(result, kinds, core.dtype(like), device)
      if not (op or warned) then
        log.warn("lt.kernel runs on the generic ops, which is slower: %s", reason)
      end
      ops[key], warned = op or false, warned or not op
    end
    if not ops[key] then return interpret(result, inputs, like) end
    inputs[count + 1] = core.shape(like)
    return ops[key](unpack(inputs))
  end

  return function(...)
    for _, argument in ipairs({ ... }) do
      if graph.is_node(argument) then return fn(...) end -- within another kernel
    end
    return scope(call, ...)
  end
end

return kernel
