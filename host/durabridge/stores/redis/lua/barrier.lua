-- WAIT covers only what this connection has written. After this, that is everything that it has read too.
redis.call('SET', KEYS[1], '')
return redis.call('DEL', KEYS[1])
