-- Moves one row of format 1. KEYS: the index, the new row, then format 1's `listed`, row, events and lasting events.
-- ARGV: the entry of `listed` that led here, the key, the version that was read, a header for a row with none, fields.
local hash, listed, old, events, lasting = next_key(), next_key(), next_key(), next_key(), next_key()
local entry, key, version, header = arg(), arg(), arg(), arg()
if redis.call('TYPE', listed).ok ~= 'zset' then return end
local found, state, updated, scopes = unpack(redis.call('HMGET', old, 'version', 'state', 'updated', 'scopes'))
if found and found ~= version then return end
redis.call('ZREM', listed, entry)
if not found then return end
for scope in string.gmatch(scopes or '', '%S+') do
  redis.call('ZREM', listed, scope .. '|' .. state .. '|' .. updated .. '|' .. key)
end

-- The lasting events can be many and large, so their hash becomes the row.
if redis.call('EXISTS', lasting) == 1 then redis.call('RENAME', lasting, hash) end
local others = redis.call('HGETALL', events)
for i = 1, #others, 2 do redis.call('HSET', hash, '~' .. others[i], others[i + 1]) end

local changes = take_fields({})
for _, name in ipairs({'version', 'header', 'due', 'lease', 'first', 'last'}) do
  changes[name] = redis.call('HGET', old, name) or nil
end
if (changes.header or '') == '' then changes.header = header end
save(key, hash, read(hash), changes)
redis.call('UNLINK', old, events)
