-- KEYS: the index. Hops from queue to queue, and returns the earliest entry of each.
local heads, from = {}, '[due|all|'
while true do
  local head = redis.call('ZRANGE', KEYS[1], from, '(due|all}', 'BYLEX', 'LIMIT', 0, 1)[1]
  if not head then return heads end
  heads[#heads + 1] = head
  from = '[' .. string.match(head, '^due|all|[^|]*|[^|]*') .. '}'
end
