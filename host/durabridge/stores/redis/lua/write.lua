-- The one write: create a row, or compare and set it. Scripts do not roll back, so every check comes before any write.
-- KEYS: row, events, lasting, due, listed, then whatever the arguments below refer to, in their order.
local row, events, lasting, due, listed = unpack(KEYS, 1, 5)
local at, key_at = 0, 5
local function arg() at = at + 1 return ARGV[at] end
local function next_key() key_at = key_at + 1 return KEYS[key_at] end
local function words(text) return string.gmatch(text or '', '%S+') end

local key, version, expected_lease, channel = arg(), arg(), arg(), arg()
local header, state, updated, queue, due_at, lease, first_event, inboxes = arg(), arg(), arg(), arg(), arg(), arg(), arg(), arg()
local old_version, old_lease, old_state, old_updated, old_queue, old_due, old_first, old_inboxes, scopes = unpack(
  redis.call('HMGET', row, 'version', 'lease', 'state', 'updated', 'queue', 'due', 'first', 'inboxes', 'scopes'))

if arg() == 'create' then
  local origin, owner, quota, unfinished = arg(), arg(), arg(), arg()
  scopes = arg()
  local retry = arg() ~= '' and next_key()
  local conversation = arg() ~= '' and next_key()
  if old_version then return key end
  local earlier = retry and redis.call('GET', retry)
  if earlier then return earlier end
  if conversation and (redis.call('GET', conversation) or owner) ~= owner then return -1 end
  if quota ~= '' then
    local count = 0
    for each in words(unfinished) do
      count = count + redis.call('ZLEXCOUNT', listed, '[' .. owner .. '|' .. each .. '|', '(' .. owner .. '|' .. each .. '}')
    end
    if count >= tonumber(quota) then return -2 end
  end
  if retry then redis.call('SET', retry, key) end
  if conversation then redis.call('SET', conversation, owner) end
  redis.call('HSET', row, 'origin', origin, 'scopes', scopes)
  if state == 'outbox' then redis.call('ZADD', listed, 0, 'outbox|' .. key) end
elseif tonumber(old_version) ~= tonumber(version) - 1 or (old_lease or '') ~= expected_lease then
  return 0
end

local function reschedule(id, from_queue, from, to_queue, to)
  if from_queue == to_queue and from == to then return end
  if from and from ~= '' then redis.call('ZREM', due, from_queue .. '|' .. from .. '|' .. id) end
  if to ~= '' then redis.call('ZADD', due, 0, to_queue .. '|' .. to .. '|' .. id) end
end

if lease ~= '' and lease == old_lease then due_at = old_due end
reschedule(key, old_queue, old_due, queue, due_at)
redis.call('HSET', row, 'version', version, 'header', header, 'state', state, 'updated', updated, 'queue', queue,
  'due', due_at, 'lease', lease)

if state ~= old_state or updated ~= old_updated then
  for scope in words(scopes) do
    if old_state then redis.call('ZREM', listed, scope .. '|' .. old_state .. '|' .. old_updated .. '|' .. key) end
    redis.call('ZADD', listed, 0, scope .. '|' .. state .. '|' .. updated .. '|' .. key)
  end
end
if state == 'blocked' then
  redis.call('ZADD', listed, 0, 'stuck|' .. key)
elseif old_state == 'blocked' then
  redis.call('ZREM', listed, 'stuck|' .. key)
end
if inboxes ~= '-' then
  for inbox in words(old_inboxes) do redis.call('ZREM', listed, inbox .. '|' .. old_updated .. '|' .. key) end
  for inbox in words(inboxes) do redis.call('ZADD', listed, 0, inbox .. '|' .. updated .. '|' .. key) end
  redis.call('HSET', row, 'inboxes', inboxes, 'inbox_owners', arg())
end

local last
for _ = 1, tonumber(arg()) do
  local target = arg() == '1' and lasting or events
  last = arg()
  redis.call('HSET', target, last, arg())
end
if last then redis.call('HSET', row, 'last', last) end
if tonumber(first_event) > tonumber(old_first or 1) then
  for id = tonumber(old_first or 1), old_version and tonumber(first_event) - 1 or 0 do redis.call('HDEL', events, id) end
  redis.call('HSET', row, 'first', first_event)
end

for _ = 1, tonumber(arg()) do
  local section = next_key()
  for _ = 1, tonumber(arg()) do redis.call('HSET', section, arg(), arg()) end
end

for _ = 1, tonumber(arg()) do
  local other, id, to_queue = next_key(), arg(), arg()
  local from_queue, from = unpack(redis.call('HMGET', other, 'queue', 'due'))
  local to = from and from ~= '' and from or updated
  reschedule(id, from_queue, from, to_queue, to)
  if not from_queue then redis.call('ZADD', listed, 0, 'outbox|' .. id) end
  redis.call('HINCRBY', other, 'version', 1)
  redis.call('HSET', other, 'queue', to_queue, 'due', to)
end

redis.call('PUBLISH', channel, key .. ' ' .. version)
return old_version and 1 or key
