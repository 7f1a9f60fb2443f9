-- The verbs that operate on a lock. After the deadline, those that can start or extend a lease return {'late'} and have
-- no effect.

--- @include "clock"
--- @include "request"
--- @include "tokens"
--- @include "encoding"
--- @include "server"
--- @include "epoch"
--- @include "holders"
--- @include "leases"
--- @include "waiters"
--- @include "queue"
--- @include "verbs"

local LATE_RESULT = { 'late' }

local function createLease(owner, capacity, ttlMs, minHoldMs, token, startTime, name)
  return {
    expiryTime = getTimeMs() + ttlMs, startTime = math.min(startTime, getTimeMs()),
    minHoldEndTime = minHoldMs > 0 and getTimeMs() + minHoldMs or 0,
    token = token, capacity = capacity, owner = owner, name = name,
  }
end

local function grantLease(lock, owner, capacity, ttlMs, minHoldMs, requestedTokenCount, name)
  local token, tokenCount = allocateTokens(requestedTokenCount)
  Leases.put(lock, createLease(owner, capacity, ttlMs, minHoldMs, token, getTimeMs(), name))
  return encodeGrant(token, tokenCount)
end

local function extendLease(lock, owner, ttlMs, minHoldMs)
  local lease = Leases.find(lock, owner) or { capacity = lock.capacity, token = 0, startTime = getTimeMs(), name = '' }
  Leases.put(lock, createLease(owner, lease.capacity, ttlMs, minHoldMs, lease.token, lease.startTime, lease.name))
end

-- Ends the lease of owner after minHoldMs, and returns 1.
local function endLease(lock, owner, minHoldMs)
  if minHoldMs > 0 then extendLease(lock, owner, minHoldMs, minHoldMs) else Leases.remove(lock, owner) end
  Queue.offerKey(lock, minHoldMs > 0 and minHoldMs or nil)
  return 1
end

local function getNotHeldResult()
  return Epoch.getRemainingGraceMs() > 0 and -1 or 0
end

-- Returns nothing if grants are possible now.
local function getRetryResult()
  if isPastDeadline() then return LATE_RESULT end
  if Epoch.getRemainingGraceMs() > 0 then return { 'deferred', Epoch.getRemainingGraceMs() } end
end

-- The optional sequence is the position for a new waiter. Returns one of:
--   token, or {'granted', token, tokenCount}
--   {'busy', retryAfterMs, heartbeatMs, 1 if the waiter is new and otherwise 0}
--   {'deferred', remainingMs} during the grace period
--   {'disagreed', permits} for a permit mismatch
function Verbs.acquire(key, owner, capacity, ttlMs, minHoldMs, tokenCount, name, waitMode, sequence)
  if getRetryResult() then return getRetryResult() end
  local lock, id = Leases.loadLock(key), Waiters.getId(owner)
  if Holders.has(lock, owner) then return grantLease(lock, owner, capacity, ttlMs, minHoldMs, tokenCount, name) end

  local storedWaiter = Waiters.find(lock, id)
  if lock.holderCount > 0 and (lock.capacity > 1) ~= (capacity > 1) then
    if storedWaiter then Waiters.remove(lock, storedWaiter) end
    return { 'disagreed', math.max(lock.capacity, 1) }
  end
  -- A lease or an offer may have expired while the waiters ahead are idle.
  if lock.holderCount == 0 or lock.capacity ~= 1 then Queue.offerKey(lock, nil, id) end

  local waiter = {
    id = id, sequence = storedWaiter and storedWaiter.sequence or tonumber(sequence) or Waiters.getNextSequence(lock),
    capacity = capacity, ttlMs = tonumber(ttlMs), tokenCount = tokenCount, waitMode = waitMode, name = name,
  }
  local isAdmitted, retryAfterMs = Queue.checkAdmission(lock, waiter)
  if isAdmitted then
    if storedWaiter then Waiters.remove(lock, storedWaiter) end
    return grantLease(lock, owner, capacity, ttlMs, minHoldMs, tokenCount, name)
  end
  if waitMode == 'never' then return { 'busy', 0, 0, 0 } end
  local heartbeatMs = Queue.enqueueWaiter(lock, waiter, not storedWaiter or storedWaiter.wakeState ~= 'no')
  return { 'busy', math.min(retryAfterMs, heartbeatMs), heartbeatMs, storedWaiter and 0 or 1 }
end

-- Replaces the holder previousOwner with owner. Returns the same results as acquire.
function Verbs.reassign(key, owner, capacity, ttlMs, minHoldMs, tokenCount, name, previousOwner)
  if getRetryResult() then return getRetryResult() end
  local lock = Leases.loadLock(key)
  if not Holders.has(lock, owner) then
    if lock.owner and Waiters.getId(lock.owner) == previousOwner then previousOwner = lock.owner end
    if not Holders.has(lock, previousOwner) then return { 'busy', 0, 0, 0 } end
    if lock.holderCount > 1 and Queue.getLockType(lock.capacity) ~= Queue.getLockType(capacity) then
      return { 'disagreed', math.max(lock.capacity, 1) }
    end
    Leases.remove(lock, previousOwner)
  end
  local result = grantLease(lock, owner, capacity, ttlMs, minHoldMs, tokenCount, name)
  -- The new lease may expire earlier than the one that the standby waiters expect.
  Queue.offerKey(lock, 0)
  return result
end

-- Returns 1 if owner holds the key. Otherwise returns -1 during the grace period, and 0 after it.
function Verbs.renew(key, owner, ttlMs, minHoldMs)
  if isPastDeadline() then return LATE_RESULT end
  local lock = Leases.loadLock(key)
  if not Holders.has(lock, owner) then
    Queue.offerKey(lock)
    return getNotHeldResult()
  end
  extendLease(lock, owner, ttlMs, minHoldMs)
  return 1
end

-- Ends the lease of owner, or removes it from the queue. Returns the same results as renew.
function Verbs.release(key, owner, minHoldMs)
  local lock = Leases.loadLock(key)
  if Holders.has(lock, owner) then return endLease(lock, owner, minHoldMs) end
  local waiter = Waiters.find(lock, Waiters.getId(owner))
  if waiter then Waiters.remove(lock, waiter) end
  -- A standby waiter that leaves must be replaced.
  Queue.offerKey(lock, waiter and ACTIVE_HEARTBEAT_MS)
  return getNotHeldResult()
end

-- Recreates a lease that the server has lost, and ends it if ttlMs is 0. A Redlock holder with hasQuorum may also take
-- a free key after the grace period. Returns 1 on success, otherwise 0.
function Verbs.restore(key, owner, capacity, ttlMs, minHoldMs, token, heldForMs, name, hasQuorum)
  if isPastDeadline() then return LATE_RESULT end
  local lock = Leases.loadLock(key)
  token = tonumber(token)
  if not Holders.has(lock, owner) then
    if not (Epoch.canRestore() or hasQuorum and lock.holderCount == 0) then return 0 end
    local isCompatible = capacity ~= 1 and lock.holderCount > 0
      and Queue.getLockType(lock.capacity) == Queue.getLockType(capacity)
    if lock.holderCount > 0 and not isCompatible then
      -- Holders with lower tokens released the key before this grant, and the server has lost those releases.
      if not lock.record or lock.record.token >= token then return 0 end
      Leases.removeAll(lock)
    end
  end
  Epoch.raiseCounter(token)
  Leases.put(lock, createLease(owner, capacity, math.max(ttlMs, 1), minHoldMs, token, getTimeMs() - heldForMs, name))
  return ttlMs == 0 and endLease(lock, owner, 0) or 1
end

-- Raises the counter to the token that Redlock selected. Returns 1 if owner holds the key, otherwise 0.
function Verbs.confirm(key, owner, token)
  if not Holders.has(Leases.loadLock(key), owner) then return 0 end
  Epoch.raiseCounter(tonumber(token))
  return 1
end

-- Like release, but a waiter keeps its position. Returns 1 if owner held the key, otherwise 0.
function Verbs.undo(key, owner)
  local lock = Leases.loadLock(key)
  return Holders.has(lock, owner) and endLease(lock, owner, 0) or 0
end

-- Releases an orphaned claim, with the minHold of its record. Returns 1 if owner held the key, otherwise 0.
function Verbs.disown(key, owner)
  local lock = Leases.loadLock(key)
  local lease = Holders.has(lock, owner) and Leases.find(lock, owner)
  return math.max(Verbs.release(key, owner, lease and math.max(lease.minHoldEndTime - getTimeMs(), 0) or 0), 0)
end

-- Ends the lease of owner, and notifies its client. Returns 1 if owner held the key, otherwise 0.
function Verbs.forceRelease(key, owner)
  local lock = Leases.loadLock(key)
  if not Holders.has(lock, owner) or owner == '' then return 0 end
  Server.publish(Queue.getClientId(owner), Waiters.getId(owner) .. ' lost')
  return endLease(lock, owner, 0)
end

-- Returns {waiterCount, {owner, remainingMs, heldForMs, name}, ...}. A foreign holder has no heldForMs or name.
function Verbs.inspect(key)
  local lock = Leases.loadLock(key)
  local result = { Waiters.count(lock) }
  for _, holder in ipairs(Holders.list(lock)) do
    local lease = Leases.find(lock, holder[1])
    if lease then holder[3], holder[4] = math.max(getTimeMs() - lease.startTime, 0), lease.name end
    result[#result + 1] = holder
  end
  return result
end
