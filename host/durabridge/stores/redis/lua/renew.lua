#!lua flags=allow-oom
-- KEYS: row, due. ARGV: key, lease, the new due time.
local lease, queue, due_at = unpack(redis.call('HMGET', KEYS[1], 'lease', 'queue', 'due'))
if lease == ARGV[2] then
  redis.call('ZREM', KEYS[2], queue .. '|' .. due_at .. '|' .. ARGV[1])
  redis.call('ZADD', KEYS[2], 0, queue .. '|' .. ARGV[3] .. '|' .. ARGV[1])
  redis.call('HSET', KEYS[1], 'due', ARGV[3])
end
