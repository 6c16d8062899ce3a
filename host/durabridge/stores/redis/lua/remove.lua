-- KEYS: the index, the hash of the row and of each child, the conversation's claim if it is here, then all else to delete.
-- Returns 0 if the row is kept, and 2 if it was the last of its conversation.
local version, has_claim = arg(), arg() ~= ''
local row = read(KEYS[2])
if row.version ~= version or take_total() > 0 then return 0 end

for _ = 1, tonumber(arg()) do
  local hash = next_key()
  reindex(entries(arg(), read(hash)), {})
  redis.call('UNLINK', hash)
end
local claim = has_claim and next_key()
for hash in next_key do redis.call('UNLINK', hash) end

if row.conversation_scope == '' or count(row.conversation_scope .. '|') > 0 then return 1 end
if claim then redis.call('DEL', claim) end
return 2
