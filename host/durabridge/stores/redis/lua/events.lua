-- KEYS: the row. ARGV: the first id and the last, '1' for lasting events only, then the ids and the bytes in a batch.
-- Returns nothing if the row is gone. Otherwise the id to go on from or 0, the row's first event, and for each event
-- its id, its data and whether it is lasting.
local version, first, last = unpack(redis.call('HMGET', KEYS[1], 'version', 'first', 'last'))
if not version then return false end
local id, through = tonumber(ARGV[1]), math.min(tonumber(ARGV[2]), tonumber(last or 0))
local pause_at, bytes = id + ARGV[4], tonumber(ARGV[5])
local found = {}
while id <= through and id < pause_at and bytes > 0 do
  local lasting = redis.call('HGET', KEYS[1], id)
  local data = lasting or ARGV[3] ~= '1' and redis.call('HGET', KEYS[1], '~' .. id)
  if data then
    found[#found + 1] = {id, data, lasting and 1 or 0}
    bytes = bytes - #data
  end
  id = id + 1
end
return {id <= through and id or 0, tonumber(first or 1), found}
