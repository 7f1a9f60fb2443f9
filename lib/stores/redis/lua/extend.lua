-- Extends a lease without the metadata keys. A Cluster allows only single-key requests while a slot migrates.
--
-- KEYS[1]  the lock key
--
-- ARGV[1]  the owner
-- ARGV[2]  the lease time, in ms
--
-- Reply: 1 if the owner holds the key, otherwise 0.

--- @include "includes/clock"
--- @include "includes/holders"

local lock = Holders.read(KEYS[1])
if not Holders.has(lock, ARGV[1]) then return 0 end
Holders.put(lock, ARGV[1], lock.capacity, getTimeMs() + ARGV[2])
return 1
