-- Runs a batch of operations in order. A failed operation does not stop the others.
--
-- KEYS[1..n]   the lock key of each operation
-- KEYS[n + 1]  the token counter
-- KEYS[n + 2]  the state hash
-- KEYS[n + 3]  the index
--
-- ARGV[1]      the deadline, in ms on the server's clock
-- ARGV[2]      the node's epoch if each slot has its own metadata keys, otherwise ''
-- ARGV[3]      the nonce from an earlier {'vouch', nonce} result, or ''
-- ARGV[4..]    for each group of consecutive operations with the same parameters:
--                the parameters, as the JSON array [verb, ...arguments]
--                the number of operations
--                the owner of each operation
--
-- Reply: an array of
--   for each operation, the result of its verb, {'vouch', nonce} (see Epoch.load), or an error message
--   the server's time in ms, or 0 if it was not read
--   the epoch, or 0 if it was not read

--- @include "includes/clock"
--- @include "includes/current-epoch"
--- @include "includes/tokens"
--- @include "includes/fast-path"

-- Redis creates a script's closures on every call, which costs more than an uncontended lock does. These are created
-- only if an operation needs them.
local function loadVerbs()
  --- @include "includes/server"
  --- @include "includes/epoch"
  --- @include "includes/sweep"
  --- @include "includes/lock-verbs"
  --- @include "includes/server-verbs"

  local function runVerb(key, owner, verb, ...)
    local nonce = Epoch.load()
    if nonce then return { 'vouch', nonce } end
    -- A server at maxmemory must reject only new locks.
    if verb ~= 'acquire' then Server.allowWrites() end
    return Verbs[verb](key, owner, ...)
  end
  return runVerb, sweepIfDue
end

local results, first, argumentIndex = {}, 1, 4
local runVerb, sweepIfDue
while ARGV[argumentIndex] do
  local parameters = cjson.decode(ARGV[argumentIndex])
  local last, ownerOffset = first + ARGV[argumentIndex + 1] - 1, argumentIndex + 2 - first
  runFastPath(parameters, results, KEYS, first, last, ownerOffset)
  for index = first, last do
    if not results[index] then
      if not runVerb then runVerb, sweepIfDue = loadVerbs() end
      local isSuccess, result = pcall(runVerb, KEYS[index], ARGV[index + ownerOffset], unpack(parameters))
      results[index] = isSuccess and result or type(result) == 'table' and result.err or tostring(result)
    end
  end
  first, argumentIndex = last + 1, last + ownerOffset + 1
end
saveCounter()
if sweepIfDue then pcall(sweepIfDue) end
results[first], results[first + 1] = timeMs or 0, epoch or 0
return results
