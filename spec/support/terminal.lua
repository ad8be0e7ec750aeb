-- Runs luatrain in the background: in a pseudo-terminal that a spec types into, or without one.
local assert = require("luassert")
local ffi = require("ffi")
local fs = require("luatrain.io.fs")
local support = require("spec.support")
local sys = require("luatrain._sys")

ffi.cdef([[
  int posix_openpt(int); int unlockpt(int); char *ptsname(int); int close(int); int kill(int, int);
  long read(int, void *, size_t); long write(int, const void *, size_t); int open(const char *, int);
]])

local O_RDWR, O_NOCTTY, O_NONBLOCK, O_CLOEXEC, PATIENCE = 2, 256, 2048, 524288, 60

local Terminal = {}
Terminal.__index = Terminal

local started = {}

-- Options: `ranks`, and `plain` for pipes in place of the terminal.
function Terminal.start(folder, arguments, options)
  options = options or {}
  local self = setmetatable({ text = "", seen = 0, files = support.temp_folder() }, Terminal)
  self.master = ffi.C.posix_openpt(O_RDWR + O_NOCTTY + O_NONBLOCK + O_CLOEXEC)
  assert(self.master >= 0 and ffi.C.unlockpt(self.master) == 0)
  local device = ffi.string(ffi.C.ptsname(self.master))
  self.slave = ffi.C.open(device, O_RDWR + O_NOCTTY + O_CLOEXEC) -- so that no output is lost
  local command = support.quote(support.command(arguments, options.ranks))
  local inner = ('echo $$ >"$0/pid"; exec env --default-signal TERM=xterm %s'):format(command)
  local line = "cd %s; { setsid -w %s sh -c %s <%s %s>%s 2>&1; echo $? >%s/ended; } 2>/dev/null &"
  os.execute(
    line:format(
      support.quote({ folder }),
      options.plain and "" or "-c",
      support.quote({ inner, self.files }),
      options.plain and "/dev/null" or device,
      options.plain and "2>&1 | cat " or "",
      device,
      support.quote({ self.files })
    )
  )
  started[#started + 1] = self
  return self
end

function Terminal:await(what, test)
  local buffer, deadline = ffi.new("char[4096]"), sys.now() + PATIENCE
  while true do
    local bytes = tonumber(ffi.C.read(self.master, buffer, 4096))
    if bytes > 0 then self.text = self.text .. ffi.string(buffer, bytes) end
    local result = test()
    if result then return result end
    assert(sys.now() < deadline, ("waited for %s after:\n%s"):format(what, self.text:sub(-2000)))
    if bytes <= 0 then sys.sleep(0.005) end
  end
end

-- Waits for a pattern in what has come since the last one, and returns its capture.
function Terminal:expect(pattern)
  return self:await(pattern, function()
    local _, last, capture = self.text:find(pattern, self.seen + 1)
    self.seen = last or self.seen
    return last and (capture or true)
  end)
end

function Terminal:press(keys)
  assert(ffi.C.write(self.master, keys, #keys) == #keys)
end

-- Types a line at the next prompt.
function Terminal:enter(keys)
  self:expect("> $")
  self:press(keys .. "\r")
end

function Terminal:signal(number)
  ffi.C.kill(assert(tonumber(fs.read(self.files .. "/pid"))), number)
end

function Terminal:status()
  return self:await("the end", function()
    return fs.kind(self.files .. "/ended") and tonumber(fs.read(self.files .. "/ended"))
  end)
end

function Terminal.close_all()
  for _, terminal in ipairs(started) do
    if not fs.kind(terminal.files .. "/ended") then terminal:signal(15) end
    ffi.C.close(terminal.master)
    ffi.C.close(terminal.slave)
  end
  started = {}
end

return Terminal
