-- Writes nothing, but has the flags of a create, and like one names a key that does not exist yet.
-- So Redis refuses it exactly when it would refuse a new row. KEYS: the index, that key.
return 1
