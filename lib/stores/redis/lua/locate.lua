-- Identifies the server to which a proxy routes a key.
--
-- KEYS[1]  any key
-- KEYS[2]  the state hash
--
-- ARGV     none
--
-- Reply: a shard name that is the same for every key routed to this server.

--- @include "includes/commands"

-- A server at maxmemory rejects a write that allocates only if it is the script's first write.
call('HDEL', KEYS[2], '')
call('HSETNX', KEYS[2], 'shard', KEYS[1])
return call('HGET', KEYS[2], 'shard')
