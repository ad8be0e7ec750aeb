---Lets luatrain.live.votes see each collective before it starts.
---@type { check: fun(members: integer[], name: string, ...: any)? }
return {}
