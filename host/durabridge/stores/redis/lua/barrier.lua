#!lua flags=allow-oom
-- WAIT covers only what this connection has written. After this, that is everything that it has read too.
return redis.call('INCR', KEYS[1])
