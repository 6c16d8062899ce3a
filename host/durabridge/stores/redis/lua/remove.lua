#!lua flags=allow-oom
-- KEYS: row, due, listed, the conversation's claim, one row for each outbox key in ARGV, then all else that is the task's.
-- Returns 0 if it is kept, and 2 if it was the last of its conversation.
local row, due, listed, claim = unpack(KEYS, 1, 4)
local key, version, conversation, unfinished = unpack(ARGV, 1, 4)
local function words(text) return string.gmatch(text or '', '%S+') end
local function has(start) return redis.call('ZLEXCOUNT', listed, '[' .. start .. '|', '(' .. start .. '}') > 0 end

local found, state, updated, queue, due_at, scopes, inboxes = unpack(
  redis.call('HMGET', row, 'version', 'state', 'updated', 'queue', 'due', 'scopes', 'inboxes'))
if found ~= version then return 0 end
for each in words(conversation ~= '' and unfinished) do
  if has(conversation .. '|' .. each) then return 0 end
end
for index = 5, #ARGV do
  if (redis.call('HGET', KEYS[index], 'due') or '') ~= '' then return 0 end
end

for index = 5, #ARGV do redis.call('ZREM', listed, 'outbox|' .. ARGV[index]) end
for scope in words(scopes) do redis.call('ZREM', listed, scope .. '|' .. state .. '|' .. updated .. '|' .. key) end
for inbox in words(inboxes) do redis.call('ZREM', listed, inbox .. '|' .. updated .. '|' .. key) end
if state == 'blocked' then redis.call('ZREM', listed, 'stuck|' .. key) end
redis.call('ZREM', due, queue .. '|' .. due_at .. '|' .. key)
redis.call('UNLINK', row, unpack(KEYS, 5))
if conversation == '' or has(conversation) then return 1 end
redis.call('DEL', claim)
return 2
