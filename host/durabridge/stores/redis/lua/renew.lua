-- KEYS: the index, the row. ARGV: its key, the lease, the new due time.
local row = read(KEYS[2])
if row.lease == ARGV[2] then save(ARGV[1], KEYS[2], row, {due = ARGV[3]}) end
