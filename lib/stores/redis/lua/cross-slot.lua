-- Runs uncontended operations on several slots of one Cluster node, which is far cheaper than one script per slot.
--
-- A Cluster lets a script declare keys of only one slot, and checks every other key on access. An endpoint that neither
-- checks nor has the key is harmless too: an acquire requires the slot's state hash, which only batch.lua creates, and
-- a release requires the owner.
--
-- KEYS[1]    the lock key of the first operation
--
-- ARGV[1]    the deadline, in ms on the server's clock
-- ARGV[2]    the node's epoch
-- ARGV[3]    the key prefix
-- ARGV[4..]  for each operation:
--              its lock key
--              its owner
--              the hash tag of its slot
--              its parameters as in batch.lua, or '' if they equal those of the previous operation
--
-- Reply: as that of batch.lua. An operation that must be resent to batch.lua has the result {'skipped'}, or {'refused'}
-- if a command failed or its parameters have no fast path.

--- @include "includes/metadata-keys"
--- @include "includes/clock"
--- @include "includes/current-epoch"
--- @include "includes/tokens"
--- @include "includes/fast-path"

local prefix = ARGV[3]
local results, resultsByArgumentIndex, parameters = {}, {}, nil
for index = 4, #ARGV, 4 do
  -- Each slot has its own metadata keys, and therefore its own counter.
  counterKey, stateKey = prefix .. '\0tokens' .. ARGV[index + 2], prefix .. '\0state' .. ARGV[index + 2]
  lastToken, storedToken = nil, nil
  if ARGV[index + 3] ~= '' then parameters = cjson.decode(ARGV[index + 3]) end
  local isSuccess = runFastPath(parameters, resultsByArgumentIndex, ARGV, index, index, 1)
  saveCounter()
  results[#results + 1] = resultsByArgumentIndex[index] or { isSuccess and 'skipped' or 'refused' }
end
results[#results + 1], results[#results + 2] = timeMs or 0, epoch or 0
return results
