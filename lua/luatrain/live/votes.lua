---While a typed line runs, the ranks vote before each collective and at the end. So an error on one
---rank, or a collective that only some call, is an error on all, and nothing hangs.
local core = require("luatrain._core")
local dist = require("luatrain.dist")
local guard = require("luatrain.dist.guard")
local sys = require("luatrain._sys")

local votes = {}

---What a rank says: that its line has ended, or which call it needs which ranks to make too.
---@alias luatrain.Vote { ended: boolean?, failed: boolean?, name: string, call: string, ranks: integer[] }

---Ends the error of a rank that only had to follow another.
votes.FOLLOWED = "the line failed on another rank"

---@param vote luatrain.Vote|table
---@param idle fun()
---@return luatrain.Vote[]
local function cast(vote, idle)
  local check, start = guard.check, sys.now()
  guard.check = nil
  local arrival = dist.start.barrier()
  while not dist.poll() do
    idle()
    sys.sleep(math.min(0.01, (sys.now() - start) / 16))
  end
  arrival:wait()
  local all = dist.collect(vote)
  guard.check = check
  return all
end

---@param all luatrain.Vote[]
---@param vote luatrain.Vote
---@return integer? rank one that the call needs, and that is not making it
local function missing(all, vote)
  for _, rank in ipairs(vote.ranks) do
    if all[rank + 1].call ~= vote.call then return rank end
  end
end

---@param members integer[]
---@param name string
---@param ... any the call's arguments
---@return luatrain.Vote
local function vote_for(members, name, ...)
  local words, ranks = { name }, members
  for _, argument in ipairs({ ... }) do
    words[#words + 1] = core.is_tensor(argument)
        and ("%d %s %s"):format(core.numel(argument), core.dtype(argument), core.device(argument))
      or tostring(argument)
  end
  local peer = (name == "send" or name == "receive") and members[(select(2, ...) or -1) + 1]
  if peer then
    ranks = name == "send" and { dist.rank, peer } or { peer, dist.rank }
    words = { "pass", words[2] }
  end
  local call = table.concat(words, ", ") .. " among " .. table.concat(ranks, " ")
  return { name = name, call = call, ranks = ranks }
end

---@param idle fun() called while this rank waits for the others
function votes.begin(idle)
  function guard.check(members, name, ...)
    if #members == 1 then return end
    local own = vote_for(members, name, ...)
    repeat -- other groups may have to go first
      local all, moving = cast(own, idle), false
      for _, vote in ipairs(all) do
        if vote.failed then error(votes.FOLLOWED, 0) end
        moving = moving or not vote.ended and not missing(all, vote)
      end
      local absent = missing(all, own)
      if not moving then
        local other = all[absent + 1]
        local deed = other.ended and "has ended the line" or "calls " .. other.call
        error(("%s: rank %d %s, and cannot take part"):format(name, absent, deed), 0)
      end
    until not absent
  end
end

---Waits until the line has ended on every rank.
---@param ok boolean
---@param idle fun()
function votes.finish(ok, idle)
  guard.before, guard.check = nil, nil -- the line may have failed inside a block
  repeat
    local running = false
    for _, vote in ipairs(cast({ ended = true, failed = not ok }, idle)) do
      running = running or not vote.ended
    end
  until not running
end

return votes
