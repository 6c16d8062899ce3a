-- KEYS: the index. ARGV: a limit, and then the two ends of each range. Returns the start of them all, at one moment.
local entries = {}
for i = 2, #ARGV, 2 do
  for _, entry in ipairs(redis.call('ZRANGE', KEYS[1], ARGV[i], ARGV[i + 1], 'BYLEX', 'LIMIT', 0, ARGV[1])) do
    entries[#entries + 1] = entry
  end
end
return entries
