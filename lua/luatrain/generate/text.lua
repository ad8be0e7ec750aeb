---Generates from text to text.
local errors = require("luatrain.util.errors")
local generate = require("luatrain.generate")
local json = require("luatrain.io.json")

---@class luatrain.CompleteOptions: luatrain.GenerateOptions
---@field stop? string[] texts that end an output, and are left out of it
---@field chat? boolean each prompt is a user's turn in ChatML
---@field on_text? fun(sequence: integer, text: string) gets each output as it grows

local KEYS =
  "max_tokens temperature top_k top_p seed first beams stop_ids on_token stop chat on_text"
local check_options = require("luatrain.util.settings").checker("complete", KEYS)

---@param tokenizer luatrain.Tokenizer
---@return integer[] ids the end token, and those that the model's generation settings name
local function end_tokens(tokenizer)
  local ok, settings = pcall(json.decode, tokenizer._files["generation_config.json"] or "{}")
  local listed, ids = ok and type(settings) == "table" and settings.eos_token_id, {}
  local seen = {}
  for _, list in ipairs({
    { tokenizer.eos },
    { tokenizer:id("<|im_end|>") },
    type(listed) == "table" and listed or { listed },
  }) do
    for _, id in ipairs(list) do
      if type(id) == "number" and not seen[id] then ids[#ids + 1] = id end
      seen[id] = true
    end
  end
  return ids
end

---@param tokenizer luatrain.Tokenizer
---@param text string
---@return integer[]
local function chat_prompt(tokenizer, text)
  if not (tokenizer:id("<|im_start|>") and tokenizer:id("<|im_end|>")) then
    errors.user("--chat needs a model that was trained on ChatML, with its <|im_start|> token")
  end
  local parts = { "<|im_start|>user\n", text, "<|im_end|>\n<|im_start|>assistant\n" }
  return tokenizer._unpack(table.concat(tokenizer:_encode_packed(parts, { false, true })))
end

---@param model luatrain.LanguageModel
---@param tokenizer luatrain.Tokenizer
---@param text string
---@param chat boolean?
---@return integer[]
local function prompt_ids(model, tokenizer, text, chat)
  local ids = chat and chat_prompt(tokenizer, text) or tokenizer:encode(text)
  if model.encode then
    ids[#ids + 1] = tokenizer.eos
  elseif tokenizer.bos then
    table.insert(ids, 1, tokenizer.bos)
  end
  ids[1] = ids[1] or tokenizer.eos or tokenizer:id("\n") or 0 -- where a text would start
  return ids
end

---Collects an output, and holds back what may be the start of a stop text.
---@param stream fun(id?: integer): string
---@param stops string[]
---@param emit fun(text: string)
---@return fun(id?: integer): boolean push true once a stop text has come; nil flushes
local function watcher(stream, stops, emit)
  local held, stopped = "", false
  return function(id)
    if stopped then return true end
    local text = held .. stream(id)
    local safe = #text
    for _, stop in ipairs(stops) do
      local at = stop ~= "" and text:find(stop, 1, true)
      if at then
        safe, stopped = math.min(safe, at - 1), true
      end
    end
    for _, stop in ipairs(id and not stopped and stops or {}) do
      for length = math.min(#stop - 1, #text), 1, -1 do
        if text:sub(-length) == stop:sub(1, length) then safe = math.min(safe, #text - length) end
      end
    end
    held = text:sub(safe + 1)
    if safe > 0 then emit(text:sub(1, safe)) end
    return stopped
  end
end

---@param model luatrain.LanguageModel
---@param tokenizer luatrain.Tokenizer
---@param prompts string[]
---@param options? luatrain.CompleteOptions
---@return string[] outputs the new text of each
local function complete(model, tokenizer, prompts, options)
  check_options(options)
  options = options or {}
  if type(prompts) ~= "table" then error("complete: the prompts must be a list of texts", 0) end
  local ids, parts, watchers, outputs = {}, {}, {}, {}
  for i, prompt in ipairs(prompts) do
    ids[i], parts[i] = prompt_ids(model, tokenizer, prompt, options.chat), {}
    watchers[i] = watcher(
      tokenizer:stream(not model.encode and prompt ~= ""),
      options.stop or {},
      function(text)
        table.insert(parts[i], text)
        if options.on_text then options.on_text(i, text) end
      end
    )
  end
  local settings = setmetatable(
    { stop_ids = options.stop_ids or end_tokens(tokenizer) },
    { __index = options }
  )
  function settings.on_token(i, id)
    local stopped = watchers[i](id)
    return options.on_token and options.on_token(i, id) or stopped
  end
  for i, tokens in ipairs(generate(model, ids, settings)) do
    for _, id in ipairs((options.beams or 1) > 1 and tokens or {}) do
      watchers[i](id)
    end
    watchers[i](nil)
    outputs[i] = table.concat(parts[i])
  end
  return outputs
end

return complete
