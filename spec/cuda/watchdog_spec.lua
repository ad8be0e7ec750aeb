local cuda = require("spec.cuda.support")
local training = require("spec.support.training")

if cuda.real or not cuda.available then
  return pending("the emulator's specs need a build with the CUDA toolkit")
end

-- The ranks connect under the default limit, so that only the wait under test has the short one.
local START = [[local dist, core = lt.dist, require("luatrain._core")
  local sleep = require("luatrain._sys").sleep
  local x = lt.ones(4)
  local function connect()
    dist.all_reduce(lt.ones(4)):totable()
    dist.barrier()
  end ]]

local function run(code, env, status)
  return cuda.run(START .. code, env, { ranks = 2, status = status })
end

describe("the time limit between GPUs ends the job", function()
  local ALONE = "connect() dist.timeout(0.3) if dist.rank == 1 then sleep(200) end "
  for place, case in pairs({
    ["a wait for the device"] = { "dist.all_reduce(x):totable()" },
    ["a launch"] = { "dist.all_reduce(x) for _ = 1, 20 do x:add_(1) end", { EMULATOR_QUEUE = "8" } },
    ["cudaFree"] = { "lt.scope(function() lt.zeros(1e7) end) dist.start.all_reduce(x) core.trim()" },
  }) do
    it("while the host is blocked in " .. place, function()
      local result = run(ALONE .. case[1] .. " io.stderr:write('went on')", case[2], 1)
      training.says("[rank 0] luatrain: a transfer has not ended in 0.3 s", result)
      assert.not_matches("went on", result.stderr)
    end)
  end

  it("at the exit, for a transfer that nothing has waited for", function()
    training.says("has not ended in 0.3 s", run(ALONE .. "dist.start.all_reduce(x)", {}, 1))
  end)

  for stage, problem in pairs({
    start = "NCCL has not started",
    connect = "a transfer has not started",
    stop = "NCCL has not stopped",
  }) do
    it("when NCCL hangs at its " .. stage, function()
      local code = stage == "stop" and "connect() dist.timeout(0.3)"
        or "dist.barrier() dist.timeout(1) dist.all_reduce(x)"
      training.says(problem, run(code, { EMULATOR_FAULT = "hang at " .. stage }, 1))
    end)
  end

  it("when two ranks both send first", function()
    local code = "dist.timeout(0.5) dist.send(x, 1 - dist.rank) dist.receive(x, 1 - dist.rank)"
    training.says("a first send and its receive have not met in 0.5 s", run(code, {}, 1))
  end)
end)

describe("the time limit between GPUs leaves a job alone", function()
  local function passes(code, env)
    local sum = " local sum = dist.all_reduce(x):sum():item() dist.timeout(600) print(sum)"
    return run("connect() dist.timeout(1) " .. code .. sum, env).stdout
  end

  it("through a long computation ahead of a transfer", function()
    local code = "for _ = 1, 40 do x:add_(1) end"
    assert.equal("328\n328\n", passes(code, { EMULATOR_DELAY_MS = "40" }))
  end)

  it("while it waits for a rank that is excused", function()
    assert.equal("8\n8\n", passes("if dist.rank == 1 then dist.patiently(sleep, 1.6) end"))
  end)

  it("after it was stopped and continued in the middle of a wait", function()
    local code = [[require("ffi").cdef("int getpid(void);")
      local pids = table.concat(dist.collect(require("ffi").C.getpid()), " ")
      if dist.rank == 1 then
        sleep(0.1)
        os.execute(("kill -STOP %s; sleep 1.6; kill -CONT %s"):format(pids, pids))
      end]]
    assert.equal("8\n8\n", passes(code))
  end)
end)
