#!lua flags=no-writes
-- KEYS: row, events, lasting. ARGV: the first id and the last.
local found = {}
for id = tonumber(ARGV[1]), math.min(tonumber(ARGV[2]), tonumber(redis.call('HGET', KEYS[1], 'last') or 0)) do
  local event = redis.call('HGET', KEYS[2], id) or redis.call('HGET', KEYS[3], id)
  if event then found[#found + 1] = event end
end
return found
