-- The value at a lock key, which release 0.1 and other libraries also read.
--
-- The capacity of a claim is its number of permits, or 0 if it is shared. With capacity 1, the value is a string with
-- an expiry: the owner. Otherwise it is a sorted set of the owners, scored by expiry time, and of CAPACITY_MARKER,
-- scored by the negated capacity. Any other value is a foreign lock, whose owner is ''.
--
-- A lock is { key, holderCount, capacity, owner }, with an owner only for capacity 1. The functions update it in place.

--- @include "commands"
--- @include "clock"

local Holders = {}
local CAPACITY_MARKER = '\0'

-- Returns the lock at key, after removing its expired holders.
function Holders.read(key)
  local value = redis.pcall('GET', key)
  if not value then return { key = key, holderCount = 0 } end
  local isWrongType = type(value) == 'table' and string.find(value.err, 'WRONGTYPE')
  if not isWrongType then
    -- After any other error, the second GET raises it.
    return { key = key, holderCount = 1, capacity = 1, owner = type(value) == 'string' and value or call('GET', key) }
  end
  local markerScore = call('TYPE', key).ok == 'zset' and tonumber(call('ZSCORE', key, CAPACITY_MARKER))
  if not markerScore then return { key = key, holderCount = 1, capacity = 1, owner = '' } end
  call('ZREMRANGEBYSCORE', key, '(0', formatInteger(getTimeMs()))
  local holderCount = call('ZCARD', key) - 1
  if holderCount == 0 then call('DEL', key) end
  return { key = key, holderCount = holderCount, capacity = math.abs(markerScore) }
end

function Holders.has(lock, owner)
  if lock.holderCount == 0 then return false end
  if lock.capacity == 1 then return lock.owner == owner end
  return owner ~= CAPACITY_MARKER and call('ZSCORE', lock.key, owner) ~= false
end

-- rank is '1' for the lease of a sorted set that expires first, and '-1' for the one that expires last.
local function getExpiryTime(lock, rank)
  return tonumber(call('ZRANGE', lock.key, rank, rank, 'WITHSCORES')[2])
end

-- Makes a sorted set expire with its last lease, and returns that time.
local function updateKeyExpiry(lock)
  local expiryTime = getExpiryTime(lock, '-1')
  call('PEXPIRE', lock.key, formatInteger(expiryTime - getTimeMs()))
  return expiryTime
end

-- Starts or extends a lease. Returns the expiry time of the key.
function Holders.put(lock, owner, capacity, expiryTime)
  if capacity == 1 then
    call('SET', lock.key, owner, 'PX', formatInteger(expiryTime - getTimeMs()))
    lock.holderCount, lock.capacity, lock.owner = 1, 1, owner
    return expiryTime
  end
  if lock.holderCount == 0 then
    call('ZADD', lock.key, formatInteger(0 - capacity), CAPACITY_MARKER)
    lock.capacity = capacity
  end
  lock.holderCount = lock.holderCount + call('ZADD', lock.key, formatInteger(expiryTime), owner)
  return updateKeyExpiry(lock)
end

-- owner must hold the key.
function Holders.remove(lock, owner)
  lock.holderCount = lock.holderCount - 1
  if lock.holderCount == 0 then return call('DEL', lock.key) end
  call('ZREM', lock.key, owner)
  updateKeyExpiry(lock)
end

-- Returns the time until the first lease expires, or a negative number if that is unknown.
function Holders.getMinRemainingMs(lock)
  if lock.holderCount == 0 then return -1 end
  return lock.capacity == 1 and call('PTTL', lock.key) or getExpiryTime(lock, '1') - getTimeMs()
end

-- Returns { owner, remainingMs } for each holder.
function Holders.list(lock)
  if lock.holderCount == 0 then return {} end
  if lock.capacity == 1 then return { { lock.owner, Holders.getMinRemainingMs(lock) } } end
  local holders, reply = {}, call('ZRANGE', lock.key, '1', '-1', 'WITHSCORES')
  for index = 1, #reply, 2 do holders[#holders + 1] = { reply[index], reply[index + 1] - getTimeMs() } end
  return holders
end
