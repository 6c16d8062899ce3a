-- KEYS: format 1's `listed` and `due`. ARGV: how many entries to return.
if redis.call('TYPE', KEYS[1]).ok == 'zset' then return redis.call('ZRANGE', KEYS[1], 0, ARGV[1] - 1) end
-- No row is left. Keys of the wrong type make an old process fail, if one was too slow or cut off to be seen.
redis.call('UNLINK', KEYS[2])
redis.call('MSET', KEYS[1], 'upgraded', KEYS[2], 'upgraded')
return {}
