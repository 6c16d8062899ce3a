-- KEYS: format, upgrading. ARGV: the format that was found or '', and the new one. Of several callers, one changes it.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return end
redis.call('SET', KEYS[1], ARGV[2])
if ARGV[1] ~= '' then redis.call('SET', KEYS[2], ARGV[1]) end
