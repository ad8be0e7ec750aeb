---Requests to a model hub, with retries. Redirects are followed here, so that the token goes to the
---hub alone.
local cache = require("luatrain.io.cache")
local errors = require("luatrain.util.errors")
local fs = require("luatrain.io.fs")
local native = require("luatrain._io")
local sys = require("luatrain._sys")

local http = {}

local MOST_REDIRECTS, TRIES, FIRST_PAUSE = 10, 4, 0.25

---@class luatrain.Answer
---@field status? integer nil if no answer came
---@field problem? string why
---@field headers table<string, string> by lower-case name, from all of the hub's own answers

---@return string folder
function http.home()
  return cache.setting("HF_HOME") or fs.join(cache.base(), "huggingface")
end

---@return string url
function http.endpoint()
  return ((cache.setting("HF_ENDPOINT") or "https://huggingface.co"):gsub("/+$", ""))
end

---@return string? token
local function token()
  local path = cache.setting("HF_TOKEN_PATH") or fs.join(http.home(), "token")
  local text = cache.setting("HF_TOKEN") or fs.kind(path) == "file" and fs.read(path) or ""
  local word = text:match("^%s*(.-)%s*$")
  if word:find("[^!-~]") then
    errors.user("the Hugging Face token holds a space or a line break")
  end
  return word ~= "" and word or nil
end

---@param url string
---@return string origin its scheme, host and port
local function origin_of(url)
  return (url:match("^%a+://[^/?#\\]*") or ""):lower()
end

---@param location string
---@param base string
---@return string url
local function resolve(location, base)
  if location:find("^%a+://") then return location end
  if location:find("^//") then return base:match("^%a+:") .. location end
  return (location:find("^/") and origin_of(base) or base:match("^[^?#]*/")) .. location
end

---@param url string
---@param path? string
---@param progress? fun(bytes: integer)
---@return luatrain.Answer
local function follow(url, path, progress)
  local answer, hub = { headers = {} }, origin_of(http.endpoint())
  local stall = math.min(math.ceil(tonumber(cache.setting("HF_HUB_DOWNLOAD_TIMEOUT")) or 30), 1e6)
  for _ = 1, MOST_REDIRECTS do
    local at_hub, held = origin_of(url) == hub, path and fs.size(path) or 0
    local headers = { "Accept-Encoding: identity" }
    headers[#headers + 1] = at_hub and token() and "Authorization: Bearer " .. token() or nil
    headers[#headers + 1] = held > 0 and ("Range: bytes=%.0f-"):format(held) or nil
    local status, text, cannot_write =
      native.request(url, headers, math.max(stall, 1), path, progress)
    if cannot_write then errors.fatal("cannot write %s: %s", path, text) end
    if not status then return { headers = {}, problem = text } end
    local location = nil
    for name, value in text:gmatch("\n([%w-]+):[ \t]*([^\r\n]*)") do
      if at_hub then answer.headers[name:lower()] = value end
      if name:lower() == "location" then location = value end
    end
    answer.status = status
    if not (location and status >= 300 and status < 400) then return answer end
    url = resolve(location, url)
    if not path and answer.headers["x-linked-etag"] then -- it has said all that we need
      answer.status = 200
      return answer
    end
  end
  return { headers = {}, problem = "too many redirects" }
end

---HEAD, or with `path`, a GET that goes on from what that file holds. A try that made progress is
---not counted.
---@param url string
---@param path? string
---@param progress? fun(bytes: integer)
---@return luatrain.Answer
function http.request(url, path, progress)
  local tries, most = 0, path and fs.size(path) or 0
  while true do
    local answer = follow(url, path, progress)
    local held = path and fs.size(path) or 0
    tries, most = held > most and 0 or tries + 1, math.max(most, held)
    local passing = not answer.status or answer.status >= 500 or answer.status == 429
    if not passing or tries == TRIES then return answer end
    sys.sleep(FIRST_PAUSE * 2 ^ (tries - 1))
  end
end

return http
