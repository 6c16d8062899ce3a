-- The one write: create a row, or compare and set it. Scripts do not roll back, so every check comes before any write.
-- KEYS: the index, the row, then whatever the arguments refer to, in their order.
local hash = next_key()
local key, expected_lease, channel = arg(), arg(), arg()
local changes = {
  version = arg(), header = arg(), state = arg(), updated = arg(), queue = arg(), due = arg(), lease = arg(),
}
local first = tonumber(arg())
local row = read(hash)
local is_new = arg() == 'create'

if is_new then
  local mark, claimant, most, is_taken = arg(), arg(), tonumber(arg()), arg() == '1'
  local retry = arg() ~= '' and next_key()
  local conversation = arg() ~= '' and next_key()
  local guard_version = arg()
  local guard = guard_version ~= '' and next_key()
  if not redis.call('ZSCORE', index, mark) then return -3 end
  if row.version ~= '' then return key end
  local earlier = retry and redis.call('GET', retry)
  if earlier then return earlier end
  if guard and redis.call('HGET', guard, 'version') ~= guard_version then return -4 end
  if is_taken or conversation and (redis.call('GET', conversation) or claimant) ~= claimant then return -1 end
  if take_total() >= (most or math.huge) then return -2 end
  if retry then redis.call('SET', retry, key) end
  if conversation then redis.call('SET', conversation, claimant) end
elseif tonumber(row.version) ~= changes.version - 1 or row.lease ~= expected_lease then
  return 0
end

take_fields(changes)
if changes.lease ~= '' and changes.lease == row.lease then changes.due = nil end

if first > tonumber(row.first) then
  for id = tonumber(row.first), is_new and 0 or first - 1 do redis.call('HDEL', hash, '~' .. id) end
  changes.first = first
end
for _ = 1, tonumber(arg()) do
  local is_lasting, id, data = arg() == '1', arg(), arg()
  if is_lasting then
    redis.call('HSET', hash, id, data)
  elseif tonumber(id) >= first then
    redis.call('HSET', hash, '~' .. id, data)
  end
  changes.last = id
end
save(key, hash, row, changes)

for _ = 1, tonumber(arg()) do
  local section = next_key()
  for _ = 1, tonumber(arg()) do redis.call('HSET', section, arg(), arg()) end
end

for _ = 1, tonumber(arg()) do
  local its_hash, its_key, kind, queue, header, due = next_key(), arg(), arg(), arg(), arg(), arg()
  local effect = read(its_hash)
  local its_changes = {version = (tonumber(effect.version) or 0) + 1, queue = queue}
  if effect.due == '' then its_changes.due = due end
  if effect.version == '' then
    its_changes.kind, its_changes.header, its_changes.updated = kind, header, row.updated
    its_changes.parent, its_changes.owner, its_changes.owner_scope = key, row.owner, row.owner_scope
  end
  save(its_key, its_hash, effect, its_changes)
  redis.call('PUBLISH', channel, its_key .. ' ' .. effect.version)
end

if channel ~= '' then redis.call('PUBLISH', channel, key .. ' ' .. row.version) end
return is_new and key or 1
