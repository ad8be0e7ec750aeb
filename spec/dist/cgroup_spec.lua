local support = require("spec.support")
local sys = require("luatrain._sys")

-- The cores and the bytes that a process in these groups may have.
local function limits(groups, files)
  local tree = { ["proc/self/cgroup"] = groups }
  for name, text in pairs(files) do
    tree["sys/fs/cgroup/" .. name] = text .. "\n"
  end
  return { sys.cgroup_limits(support.temp_folder(tree)) }
end

describe("a control group's limits", function()
  it("are a container's own, in version 2", function()
    local files = { ["cpu.max"] = "150000 100000", ["memory.max"] = 4096 }
    assert.same({ 1.5, 4096 }, limits("0::/\n", files))
  end)

  it("are the tightest of a job's nested groups, and not a neighbour's", function()
    local files = {
      ["job/cpu.max"] = "200000 50000",
      ["job/memory.max"] = 9000,
      ["job/a:b/cpu.max"] = "800000 100000",
      ["job/a:b/memory.max"] = 5000,
      ["job/a:b/task/cpu.max"] = "max 100000",
      ["job/a:b/task/memory.max"] = "max",
      ["job/other/memory.max"] = 10,
    }
    assert.same({ 4, 5000 }, limits("0::/job/a:b/task\n", files))
  end)

  it("are found in version 1, also where a container's group is mounted at the top", function()
    local files = {
      ["cpu/cpu.cfs_quota_us"] = 300000,
      ["cpu/cpu.cfs_period_us"] = 100000,
      ["memory/job/memory.limit_in_bytes"] = 8192,
    }
    local groups = "5:memory:/job\n4:cpu,cpuacct:/docker/1f\n1:name=systemd:/\n0::/\n"
    assert.same({ 3, 8192 }, limits(groups, files))
  end)

  it("are infinite where none is set or can be read", function()
    local files = { ["cpu/cpu.cfs_quota_us"] = -1, ["cpu/cpu.cfs_period_us"] = 100000 }
    for _, groups in ipairs({ "1:cpu:/\n", "odd\n1:\n\n", ("0::/x"):rep(2000), "" }) do
      assert.same({ math.huge, math.huge }, limits(groups, files))
    end
    assert.same({ math.huge, math.huge }, limits(nil, {}))
  end)
end)
