-- Goes before each script that changes rows, and keeps the index true to them. KEYS[1] is the index.
local index = KEYS[1]
local at, key_at = 0, 1
local function arg() at = at + 1 return ARGV[at] end
local function next_key() key_at = key_at + 1 return KEYS[key_at] end

-- A field that is missing reads as '', and so a missing row has the version ''.
local function read(hash)
  local it = redis.call('HMGET', hash, 'version', 'lease', 'first', 'kind', 'state', 'updated', 'queue', 'due',
    'owner', 'owner_scope', 'conversation_scope', 'parent', 'inbox_scopes')
  return {
    version = it[1] or '', lease = it[2] or '', first = it[3] or '1', kind = it[4] or '', state = it[5] or '',
    updated = it[6] or '', queue = it[7] or '', due = it[8] or '', owner = it[9] or '', owner_scope = it[10] or '',
    conversation_scope = it[11] or '', parent = it[12] or '', inbox_scopes = it[13] or '',
  }
end

-- The set of a row's entries in the index. layout.py describes them.
local function entries(key, row)
  local found = {}
  if row.kind == '' then return found end
  local listed = '|' .. row.kind .. '|' .. row.state .. '|' .. row.updated .. '|' .. key
  found['all' .. listed] = true
  found[row.owner_scope .. listed] = true
  if row.conversation_scope ~= '' then found[row.conversation_scope .. listed] = true end
  if row.due ~= '' then
    local due = '|' .. row.kind .. '|' .. row.queue .. '|' .. row.due .. '|' .. key .. '\0' .. row.owner
    found['due|all' .. due] = true
    found['due|' .. row.owner_scope .. due] = true
  end
  for inbox in string.gmatch(row.inbox_scopes, '%S+') do found[inbox .. '|' .. row.updated .. '|' .. key] = true end
  if row.parent ~= '' then found['child|' .. row.parent .. '\0' .. key] = true end
  return found
end

local function reindex(before, after)
  for entry in pairs(before) do
    if not after[entry] then redis.call('ZREM', index, entry) end
  end
  for entry in pairs(after) do
    if not before[entry] then redis.call('ZADD', index, 0, entry) end
  end
end

-- Writes the changes to a row that `read` gave. Most commits change only these fields, and skip the index.
local UNINDEXED = {version = true, header = true, lease = true, first = true, last = true}
local function save(key, hash, row, changes)
  local fields, before = {}, nil
  for name, value in pairs(changes) do
    if row[name] ~= value then
      if not (before or UNINDEXED[name]) then before = entries(key, row) end
      row[name] = value
      fields[#fields + 1] = name
      fields[#fields + 1] = value
    end
  end
  if #fields > 0 then redis.call('HSET', hash, unpack(fields)) end
  if before then reindex(before, entries(key, row)) end
end

-- Adds to `fields` a count of names and values from the arguments.
local function take_fields(fields)
  for _ = 1, tonumber(arg()) do
    local name = arg()
    fields[name] = arg()
  end
  return fields
end

-- The entries that begin with `start`, which ends in '|'.
local function count(start)
  return redis.call('ZLEXCOUNT', index, '[' .. start, '(' .. string.sub(start, 1, -2) .. '}')
end

-- The same, summed over a count of starts from the arguments.
local function take_total()
  local total = 0
  for _ = 1, tonumber(arg()) do total = total + count(arg()) end
  return total
end

