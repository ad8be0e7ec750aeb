---Which options a resumed run has. A flag that is new wins over a change made live, which wins
---over the earlier command.
local errors = require("luatrain.util.errors")
local json = require("luatrain.io.json")
local log = require("luatrain.util.log")
local options = require("luatrain.options")
local sorted_names = require("luatrain.util.sorted_names")

local trust = require("luatrain.options.trust")

local NEVER_INHERITED = {
  device = true,
  fsdp = true,
  output_dir = true,
  profile = true,
  find_nan = true,
  resume = true,
  resume_epoch = true,
  fresh = true,
  resume_step = true,
  shard_optimizer = true,
  stop_after = true,
  threads = true,
}

---@param value any
---@return string
local function shown(value)
  return value == nil and "not set" or tostring(value)
end

---@param opt table
---@param state luatrain.CheckpointState
---@param ranks integer
local function keep_global_batch(opt, state, ranks)
  local same = opt.batch_size == state.options.batch_size
    and opt.grad_accum == state.options.grad_accum
  if not (same and state.global_batch) then return end
  opt.global_batch = state.global_batch
  if state.global_batch == opt.batch_size * (opt.grad_accum or 1) * ranks then return end
  local share = math.ceil(state.global_batch / ranks)
  log.note(
    "keeping the global batch of %d samples: each rank now takes up to %d, in %s",
    state.global_batch,
    share,
    require("luatrain.util.format").some(math.ceil(share / opt.batch_size), "round")
  )
end

---@param opt table is changed
---@param flags table the values that were given; gets the earlier commands' too
---@param checkpoint luatrain.Checkpoint
---@param ranks integer
---@param live table[] the entries of live.jsonl
local function inherit(opt, flags, checkpoint, ranks, live)
  local state = checkpoint.state --[[@as luatrain.CheckpointState]]
  for i = (state.live_entries or #live) + 1, #live do -- those made after the checkpoint
    for name, value in pairs(live[i].options or {}) do
      state.options[name] = value
    end
  end
  local declared, given = options.declared(opt), options.given(opt)
  local new_epochs = flags.epochs and flags.epochs ~= state.given.epochs and not flags.max_steps
  for _, name in ipairs(sorted_names(declared)) do
    local stored = state.options[name]
    if stored ~= nil and not NEVER_INHERITED[name] then
      if stored == json.null then stored = nil end
      if flags[name] == nil or flags[name] == state.given[name] then
        local option = declared[name]
        if stored ~= nil and stored ~= opt[name] then
          stored = option:read(stored, ("%s: %s"):format(checkpoint.path, name))
          trust.check(option, stored, checkpoint.path)
        end
        opt[name], flags[name] = stored, state.given[name]
        given[name] = flags[name] ~= nil or nil
      elseif flags[name] ~= stored and declared[name].fixed then
        local format = "--%s is %s, but %s has it %s, and a resumed run cannot change that. "
          .. "Leave it out, or start a new run in another --output_dir."
        errors.user(format, name, shown(opt[name]), checkpoint.path, shown(stored))
      elseif flags[name] ~= stored then
        log.note("--%s changes from %s to %s", name, shown(stored), shown(opt[name]))
      end
    end
  end
  if new_epochs then
    opt.max_steps, flags.max_steps, given.max_steps = nil, nil, nil
  end
  keep_global_batch(opt, state, ranks)
end

return inherit
