---Lets others act before each collective starts: luatrain.parallel.exact with `before`, and then
---luatrain.live.votes with `check`.
---@type { before: fun()?, check: fun(members: integer[], name: string, ...: any)? }
return {}
