-- KEYS: the index. ARGV: a new mark. Returns the partition's mark, which is the new one if it had none.
local mark = redis.call('ZRANGE', KEYS[1], '[mark|', '(mark}', 'BYLEX')[1]
if mark then return mark end
redis.call('ZADD', KEYS[1], 0, ARGV[1])
return ARGV[1]
