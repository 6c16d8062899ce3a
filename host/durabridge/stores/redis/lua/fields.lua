-- KEYS: a hash. ARGV: a cursor, then the fields and the bytes after which a batch stops.
-- Returns the next cursor with the names and values, or nothing if the hash is gone.
local cursor, fields, bytes = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if cursor ~= '0' and redis.call('EXISTS', KEYS[1]) == 0 then return false end
local found = {}
repeat
  -- A few at a time, since any of them may be large.
  local reply = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 4)
  cursor = reply[1]
  for _, text in ipairs(reply[2]) do
    found[#found + 1] = text
    bytes = bytes - #text
  end
until cursor == '0' or #found >= 2 * fields or bytes <= 0
return {cursor, found}
