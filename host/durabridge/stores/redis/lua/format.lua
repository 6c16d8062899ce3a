#!lua flags=allow-oom
-- KEYS: format. ARGV: this code's. It only ever goes up, whichever versions start at once. Returns what it now is.
local format = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), tonumber(ARGV[1]))
redis.call('SET', KEYS[1], format)
return format
