-- A hub on a loopback port, for hub_spec.lua: luatrain server.lua FOLDER MODE.
-- It serves FOLDER/files as org/tiny, writes its port to FOLDER/port, and logs to FOLDER/log.
-- Weights are redirected to a second port, which stands for another host.
local File = require("luatrain.io.file")
local fs = require("luatrain.io.fs")
local socket = require("socket")

local folder, mode = ...
local hub, storage = assert(socket.bind("127.0.0.1", 0)), assert(socket.bind("127.0.0.1", 0))
fs.write(folder .. "/port", tostring((select(2, hub:getsockname()))))

local function weights(request, body)
  local from = tonumber(request:match("Range: bytes=(%d+)") or 0)
  local rest = body:sub(from + 1)
  if mode == "corrupt" then rest = rest:sub(1, -2) .. "?" end
  local sent = mode == "flaky" and rest:sub(1, 9000)
    or mode == "broken" and rest:sub(1, from == 0 and 9000 or 0)
  local headers = ("Content-Range: bytes %d-%d/%d\r\nContent-Length: %d"):format(
    from,
    #body - 1,
    #body,
    #rest
  )
  return from > 0 and 206 or 200, headers, sent or rest
end

local function answer(request, on_hub)
  local name = request:match("^%u+ /org/tiny/resolve/main/(%S+)")
  local path = name and fs.finder(folder .. "/files")(name)
  if not name then return 401, "Content-Length: 0", "" end
  local commit = "X-Repo-Commit: " .. ("c"):rep(40) .. "\r\n"
  if not path then return 404, commit .. "Content-Length: 0", "" end
  local body = fs.read(path)
  if not on_hub then return weights(request, body) end
  if name:find("safetensors$") then
    local format =
      'X-Linked-Etag: "%s"\r\nX-Linked-Size: %d\r\nLocation: http://127.0.0.1:%d%s\r\nContent-Length: 0'
    local port = select(2, storage:getsockname())
    return 302,
      commit .. format:format(File.hash(path, "sha256"), #body, port, request:match("/%S+")),
      ""
  end
  local etag = File.hash(path, "sha1", "blob " .. #body .. "\0")
  return 200, commit .. ('ETag: "%s"\r\nContent-Length: %d'):format(etag, #body), body
end

local deadline = os.time() + 60
while fs.kind(folder .. "/port") and os.time() < deadline do
  for _, listener in ipairs((socket.select({ hub, storage }, nil, 0.05))) do
    local client, lines = listener:accept(), {}
    repeat
      lines[#lines + 1] = client:receive() or ""
    until lines[#lines] == ""
    local request, log = table.concat(lines, " | "), assert(io.open(folder .. "/log", "a"))
    log:write(listener == hub and "hub " or "storage ", request, "\n")
    log:close()
    local status, headers, body = answer(request, listener == hub)
    client:send(("HTTP/1.1 %d X\r\nConnection: close\r\n%s\r\n\r\n"):format(status, headers))
    if request:find("^GET") then client:send(body) end
    client:close()
  end
end
