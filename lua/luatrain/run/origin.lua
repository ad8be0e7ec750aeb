---Where a stored model came from, and a checksum that tells whether it is still the same.
local File = require("luatrain.io.file")
local core = require("luatrain._core")
local errors = require("luatrain.util.errors")
local ranks = require("luatrain.run.ranks")

local origin = {}

---@alias luatrain.ModelOrigin { where: string, checksum: string }

---@type table<luatrain.Pretrained, luatrain.ModelOrigin>
local known = setmetatable({}, { __mode = "k" })

---@param source any a Pretrained
---@return string checksum of its config and its weights
function origin.checksum(source)
  local store = require("luatrain.pretrained.weights").open(source.find, source.where, source.has)
  local hashes = { File.hash(source.find("config.json")) }
  for i, path in ipairs(store.paths) do
    hashes[i + 1] = File.hash(path)
  end
  return ("%014x"):format(core.key(table.concat(hashes, " ")))
end

---Every rank calls it.
---@param source luatrain.Pretrained
---@return luatrain.ModelOrigin
function origin.of(source)
  known[source] = known[source]
    or ranks.on_first(function()
      return { where = source.where, checksum = origin.checksum(source) }
    end)
  return known[source]
end

---@param what string the model's name in the run
---@param where string
---@param problem string
function origin.refuse(what, where, problem)
  local message = "this run takes its %s from %s, which %s. A checkpoint does not hold that model: "
    .. "put it back as it was, or start a new run in another --output_dir."
  errors.user(message, what, where, problem)
end

---@param saved luatrain.ModelOrigin
---@param present luatrain.ModelOrigin?
---@param what string
function origin.check_same(saved, present, what)
  if present and present.checksum == saved.checksum then return end
  local problem = "the recipe no longer loads"
  if present then
    problem = present.where == saved.where and "has changed since"
      or ("is not the model that %s holds"):format(present.where)
  end
  origin.refuse(what, tostring(saved.where), problem)
end

return origin
