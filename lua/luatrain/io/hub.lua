---A model's files from the hub, kept in the cache that Hugging Face's own tools use.
local File = require("luatrain.io.file")
local cache = require("luatrain.io.cache")
local errors = require("luatrain.util.errors")
local format = require("luatrain.util.format")
local fs = require("luatrain.io.fs")
local http = require("luatrain.io.http")
local lfs = require("lfs")
local log = require("luatrain.util.log")
local progress = require("luatrain.util.progress")

---@class luatrain.Repository
---@field name string
---@field revision string
---@field folder string in the cache
---@field commit string
---@field online boolean
local Repository = {}
Repository.__index = Repository

local OFFLINE = { ["1"] = true, ["true"] = true, yes = true, on = true }

---@param text string
---@return string? name nil if it cannot be a hub name
---@return string revision
function Repository.parse(text)
  local name, revision = text:match("^([^@]+)@(%w[%w._-]*)$")
  name = name or text
  local fits = name:find("^%w[%w._-]*$") or name:find("^%w[%w._-]*/%w[%w._-]*$")
  return fits and not text:find("%.%.") and name or nil, revision or "main"
end

---@return string
local function cache_folder()
  return cache.setting("HF_HUB_CACHE") or fs.join(http.home(), "hub")
end

---@private
---@param file string
---@return string
function Repository:url(file)
  local escaped = file:gsub("[^%w._~-]", function(character)
    return ("%%%02X"):format(character:byte())
  end)
  return ("%s/%s/resolve/%s/%s"):format(http.endpoint(), self.name, self.revision, escaped)
end

---@private
---@param answer luatrain.Answer
---@param file string
function Repository:refuse(answer, file)
  local status = answer.status
  if status == 401 or status == 403 or status == 404 then
    local message = "%s is not a folder here, and the hub will not give its %s (HTTP %d). "
      .. "Check the name; a private or gated model also needs HF_TOKEN."
    errors.user(message, self.name, file, status)
  end
  local message = "cannot download %s of %s from %s: %s. "
    .. "Check the network and the proxy variables, or give a folder that holds the files."
  errors.fatal(message, file, self.name, http.endpoint(), answer.problem or ("HTTP " .. status))
end

---Finds which commit the name stands for: from the hub, or else from the cache.
---@param text string a hub name, perhaps with @revision
---@return luatrain.Repository
function Repository.open(text)
  local name, revision = Repository.parse(text)
  local self = setmetatable({ name = assert(name), revision = revision }, Repository)
  self.folder = fs.join(cache_folder(), "models--" .. self.name:gsub("/", "--"))
  local ref = fs.join(self.folder, "refs", revision)
  local known = fs.kind(ref) == "file" and fs.read(ref):match("^%x+")
    or revision:match("^" .. ("%x"):rep(40) .. "$")
  if OFFLINE[(os.getenv("HF_HUB_OFFLINE") or ""):lower()] then
    self.commit = known
      or errors.user(
        "%s is not a folder, and not in %s. Unset HF_HUB_OFFLINE to download it.",
        name,
        cache_folder()
      )
    return self
  end
  local answer = http.request(self:url("config.json"))
  if answer.status == 404 and not answer.headers["x-repo-commit"] then
    answer = http.request(self:url("tokenizer.json"))
  end
  local commit = (answer.headers["x-repo-commit"] or ""):match("^%x+$")
  self.commit, self.online = commit or known, commit ~= nil
  if not self.commit then
    if answer.status == 200 then answer.problem = "the answer is not a model hub's" end
    self:refuse(answer, "config.json")
  end
  if not commit then log.note("cannot reach the hub, so using the cached %s", name) end
  return self
end

---@param path string
---@param etag string a SHA-256 of the contents, or Git's SHA-1
---@param size integer?
---@return boolean
local function is_whole(path, etag, size)
  local has = fs.size(path) or 0
  if size and has ~= size then return false end
  if #etag == 64 then return File.hash(path, "sha256") == etag end
  return #etag ~= 40 or File.hash(path, "sha1", ("blob %.0f\0"):format(has)) == etag
end

---A download that breaks leaves a `.incomplete` file, from which the next one goes on.
---@private
---@param file string
---@param blob string
---@param size integer?
function Repository:download(file, blob, size)
  local draft, etag = blob .. ".incomplete", select(2, fs.split(blob))
  fs.mkdirs((fs.split(blob)))
  if (size or 0) > 1e7 then
    log.note("downloading %s of %s (%s)", file, self.name, format.bytes(size or 0))
  end
  for _ = 1, 2 do
    if not fs.size(draft) then fs.write(draft, "") end
    local bar = progress.new(size or 1, fs.size(draft))
    if not size or fs.size(draft) < size then
      local answer = http.request(self:url(file), draft, function()
        if bar:due() then bar:show(fs.size(draft) or 0, file, format.bytes(fs.size(draft) or 0)) end
      end)
      bar:clear()
      if answer.status ~= 200 and answer.status ~= 206 and answer.status ~= 416 then
        if fs.size(draft) == 0 then os.remove(draft) end
        self:refuse(answer, file)
      end
    end
    if is_whole(draft, etag, size) then return fs.move(draft, blob) end
    os.remove(draft)
  end
  errors.fatal(
    "%s of %s came damaged twice: its checksum is wrong. Try again later.",
    file,
    self.name
  )
end

---@private
---@param file string
---@param path string
---@param absent string the file that records that there is none
function Repository:fetch(file, path, absent)
  local answer = http.request(self:url(file))
  if answer.status == 404 then
    fs.mkdirs((fs.split(absent)))
    return fs.write(absent, "")
  end
  local headers = answer.headers
  local etag = (headers["x-linked-etag"] or headers.etag or ""):match('^W?/?"?([%w-]+)"?$')
  if answer.status == 200 and not etag then answer.problem = "the answer has no checksum" end
  if answer.status ~= 200 or not etag then self:refuse(answer, file) end
  if (headers["x-repo-commit"] or self.commit) ~= self.commit then
    errors.fatal("%s changed on the hub during the download. Run the command again.", self.name)
  end
  local blob = fs.join(self.folder, "blobs", etag)
  local size = tonumber(
    headers["x-linked-size"] or not headers["x-linked-etag"] and headers["content-length"] or ""
  )
  File.locked(
    fs.join(cache_folder(), ".locks", select(2, fs.split(self.folder)), etag .. ".lock"),
    function()
      if not fs.kind(blob) then self:download(file, blob, size) end
      fs.mkdirs((fs.split(path)))
      if not fs.kind(path) then os.remove(path) end -- a link whose blob was deleted
      if not lfs.link("../../blobs/" .. etag, path, true) and not fs.kind(path) then
        fs.move(blob, path)
      end
    end
  )
end

---@param file string a name without a folder
---@return string? path nil if the model has no such file
function Repository:find(file)
  local path = fs.join(self.folder, "snapshots", self.commit, file)
  local absent, ref =
    fs.join(self.folder, ".no_exist", self.commit, file),
    fs.join(self.folder, "refs", self.revision)
  if self.online and not fs.kind(path) and not fs.kind(absent) then
    self:fetch(file, path, absent)
  end
  if not fs.kind(path) then return nil end
  if
    self.online
    and self.revision ~= self.commit
    and not (fs.kind(ref) and fs.read(ref) == self.commit)
  then
    fs.mkdirs((fs.split(ref)))
    fs.write(ref, self.commit)
  end
  return path
end

---@param file string
---@return boolean exists without downloading it
function Repository:has(file)
  return self.online and http.request(self:url(file)).status == 200
    or fs.kind(fs.join(self.folder, "snapshots", self.commit, file)) ~= nil
end

return Repository
