---Writes a task's files: decoder/ with the answers alone, and chain/ with the steps to them.
local File = require("luatrain.io.file")
local core = require("luatrain._core")
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")

local generator = {}

local MOST_REPEATS, LINES_AT_ONCE = 10000, 4096

---@param seed integer
---@return luatrain.Dice
function generator.dice(seed)
  local count = 0
  return function(low, high)
    count = count + 1
    return low + core.key("dice", seed, count) % (high - low + 1)
  end
end

---@param task luatrain.Task
---@param problem any[]
---@param stages any[][]
---@return { problem: string, answer: string, direct: string, chain: string }
function generator.lines(task, problem, stages)
  local parts, joint = { table.concat(problem, " ") }, " " .. task.separator .. " "
  for i, stage in ipairs(stages) do
    parts[i + 1] = table.concat(stage, " ")
  end
  return {
    problem = parts[1] .. " " .. task.separator,
    answer = parts[#parts],
    direct = parts[1] .. joint .. parts[#parts],
    chain = table.concat(parts, joint),
  }
end

---@class luatrain.GeneratorOptions: luatrain.TaskSettings
---@field train_size integer
---@field test_size integer
---@field under? boolean training also has shorter problems, in proportion to their length
---@field seed integer

---@param task luatrain.Task
---@param opt luatrain.GeneratorOptions
---@return fun(training: boolean): table next a sample whose problem is new
local function distinct_samples(task, opt)
  local dice, seen, made = generator.dice(opt.seed), {}, 0
  local lengths = {}
  for length = 1, opt.under and opt.length or 0 do
    local settings = setmetatable({ length = length }, { __index = opt })
    for _ = 1, task.check and task.check(settings) and 0 or length do
      lengths[#lengths + 1] = settings
    end
  end
  return function(training)
    for _ = 1, MOST_REPEATS do
      local lines = generator.lines(
        task,
        task.make(dice, training and opt.under and lengths[dice(1, #lengths)] or opt)
      )
      local key = core.key(lines.problem)
      if not seen[key] then
        seen[key], made = true, made + 1
        return lines
      end
    end
    local message =
      "the task has only about %d distinct problems of this size. Ask for fewer, or raise --length."
    return errors.user(message, made)
  end
end

---@param folder string
---@param files table<string, string> which of a sample's lines each gets
---@param count integer
---@param next_sample fun(): table
local function write_part(folder, files, count, next_sample)
  local open = {}
  for name in pairs(files) do
    fs.mkdirs((fs.split(fs.join(folder, name))))
    open[name] = File.create(fs.join(folder, name))
  end
  for first = 1, count, LINES_AT_ONCE do
    local samples = {}
    for i = 1, math.min(LINES_AT_ONCE, count - first + 1) do
      samples[i] = next_sample()
    end
    for name, kind in pairs(files) do
      local lines = {}
      for i, sample in ipairs(samples) do
        lines[i] = sample[kind]
      end
      open[name]:write(table.concat(lines, "\n") .. "\n")
    end
  end
  for _, file in pairs(open) do
    file:finish()
  end
end

---@param task luatrain.Task
---@param folder string
---@param opt luatrain.GeneratorOptions
function generator.write(task, folder, opt)
  local problem = task.check and task.check(opt)
  if problem then errors.user("%s", problem) end
  for _, name in ipairs({ "decoder", "chain" }) do
    if fs.kind(fs.join(folder, name)) then
      errors.user("%s already holds %s/. Remove it, or give another --file.", folder, name)
    end
  end
  local next_sample, draft = distinct_samples(task, opt), fs.join(folder, ".partial")
  local tests = {
    ["decoder/test_data.txt"] = "direct",
    ["chain/test_data.txt"] = task.decodes and "problem" or "chain",
  }
  tests["chain/test_ans.txt"] = task.decodes and "answer" or nil
  fs.remove_tree(draft)
  require("luatrain.util.protect").call(fs.remove_tree, draft, function()
    write_part(draft, tests, opt.test_size, function()
      return next_sample(false)
    end)
    write_part(
      draft,
      { ["decoder/train_data.txt"] = "direct", ["chain/train_data.txt"] = "chain" },
      opt.train_size,
      function()
        return next_sample(true)
      end
    )
    for _, name in ipairs({ "decoder", "chain" }) do
      fs.move(fs.join(draft, name), fs.join(folder, name))
    end
  end)
end

---A set in the cache, made once.
---@param task luatrain.Task
---@param name string
---@param opt luatrain.GeneratorOptions
---@return string folder
function generator.cached(task, name, opt)
  local key = { name, opt, require("luatrain.pretrained.stock").checksum(task.make) }
  return select(
    2,
    require("luatrain.io.cache").entry("examples", key, function(folder)
      generator.write(task, folder, opt)
      return {}
    end)
  )
end

return generator
