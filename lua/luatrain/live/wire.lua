---What passes between `luatrain attach` and a run. A message is a letter and a text.
local wire = { SOCKET = ".socket" }

-- From the client.
wire.LINE, wire.COMPLETE, wire.INTERRUPT = "l", "c", "i"
-- From the run: output as it comes, and then the end of an answer.
wire.OUTPUT, wire.DONE, wire.FAILED, wire.OVER = "o", "d", "f", "q"

local MORE, PIECE = "+", 60000

---@param socket luatrain.Socket
---@param kind string
---@param text? string
---@return boolean sent
function wire.send(socket, kind, text)
  local at = 1
  text = text or ""
  while #text - at >= PIECE do
    if not socket:send(MORE .. text:sub(at, at + PIECE - 1)) then return false end
    at = at + PIECE
  end
  return socket:send(kind .. text:sub(at))
end

---@param socket luatrain.Socket
---@param seconds number
---@return string|false|nil kind false if nothing came in time, and nil if the other side has gone
---@return string text
function wire.receive(socket, seconds)
  local pieces, message = {}, socket:receive(seconds)
  while message and message:sub(1, 1) == MORE do
    pieces[#pieces + 1], message = message:sub(2), socket:receive(10) or nil
  end
  if not message then return message, "" end
  return message:sub(1, 1), table.concat(pieces) .. message:sub(2)
end

return wire
