-- Decides which waiters are admitted to a key, and which are woken.
--
-- Most waiters are idle. When the key is offered to one, the next few are on standby: they send their next request
-- in time to notice an offer or a lease that expires. waiters.lua defines the values of waitMode and wakeState.

--- @include "clock"
--- @include "tokens"
--- @include "server"
--- @include "epoch"
--- @include "holders"
--- @include "leases"
--- @include "waiters"
--- @constant WAITER_HEARTBEAT_MS
--- @constant WAITER_TIMEOUT_MS

local Queue = {}
-- The lease time of a direct grant until its owner confirms it.
local DIRECT_GRANT_TTL_MS = 1000
-- The heartbeat interval of a subscribed waiter that has just joined or been woken, and of any other subscribed waiter.
local ACTIVE_HEARTBEAT_MS, IDLE_HEARTBEAT_MS = 1000, 6000
local STANDBY_WAITER_COUNT = 3
-- The polling interval of standby waiters behind a foreign holder, whose release does not wake them.
local FOREIGN_HOLDER_POLL_MS = 50

-- Returns 0 for a shared lock, 1 for a plain lock and 2 for a semaphore.
function Queue.getLockType(capacity)
  return math.min(capacity, 2)
end

-- An occupancy counts the holders of a key and the waiters ahead of a claim. Mixed lock types count as a plain lock,
-- which admits no other claim.
local function createOccupancy(lock)
  return { count = lock.holderCount, lockType = lock.holderCount > 0 and Queue.getLockType(lock.capacity) }
end

local function canAdmit(capacity, occupancy)
  return occupancy.count == 0
    or occupancy.lockType == Queue.getLockType(capacity) and (capacity == 0 or occupancy.count < capacity)
end

local function addOccupant(capacity, occupancy)
  local lockType = Queue.getLockType(capacity)
  occupancy.lockType = (occupancy.count == 0 or occupancy.lockType == lockType) and lockType or 1
  occupancy.count = occupancy.count + 1
end

function Queue.getClientId(owner)
  return string.match(owner, '^(.*)/') or ''
end

-- Gives waiter at most WAITER_TIMEOUT_MS to send a request. Returns true if it polls or the message had a subscriber.
local function wakeWaiter(lock, waiter)
  if waiter.wakeState == 'no' then
    local isNotified = waiter.waitMode == 'polls' or Server.publish(Queue.getClientId(waiter.id), waiter.id)
    waiter.wakeState = isNotified and 'heard' or 'unheard'
    waiter.expiryTime = math.min(waiter.expiryTime, getTimeMs() + WAITER_TIMEOUT_MS)
    Waiters.writeRecord(lock, waiter)
  end
  return waiter.wakeState == 'heard'
end

-- Returns false if waiter does not accept direct grants, or its client is not subscribed.
local function tryDirectGrant(lock, waiter)
  if waiter.waitMode ~= 'accepts' then return false end
  local clientId = Queue.getClientId(waiter.id)
  if (redis.pcall('PUBSUB', 'NUMSUB', Server.getChannel(clientId))[2] or 0) == 0 then return false end
  local token, tokenCount = allocateTokens(waiter.tokenCount)
  local ttlMs = math.min(waiter.ttlMs, DIRECT_GRANT_TTL_MS)
  Waiters.remove(lock, waiter)
  Leases.put(lock, {
    expiryTime = getTimeMs() + ttlMs, startTime = getTimeMs(), minHoldEndTime = 0, token = token,
    capacity = waiter.capacity, owner = waiter.id, name = waiter.name,
  })
  Server.publish(clientId, string.format('%s %d %d %d %d', waiter.id, token, tokenCount, getTimeMs(), ttlMs))
  return true
end

-- Offers the key to the first waiters that can be admitted, except callerId, which gets a reply instead. After a new
-- offer, or if recheckMs is given, it ensures that the standby waiters send a request within that time.
function Queue.offerKey(lock, recheckMs, callerId)
  if not lock.queueRecord or Epoch.getRemainingGraceMs() > 0 then return end
  local occupancy, standbyCount = createOccupancy(lock), 0
  for waiter in Waiters.iterate(lock) do
    local isAdmitted = canAdmit(waiter.capacity, occupancy)
    addOccupant(waiter.capacity, occupancy)
    if waiter.id == callerId then
      standbyCount = standbyCount + 1
    elseif isAdmitted then
      local isNewOffer = waiter.wakeState == 'no'
      if tryDirectGrant(lock, waiter) then
        recheckMs = math.min(recheckMs or waiter.ttlMs, waiter.ttlMs, DIRECT_GRANT_TTL_MS)
      elseif isNewOffer then
        -- If it has no subscriber, the next waiters may be dead too. Waking them now makes their timeouts overlap.
        recheckMs = wakeWaiter(lock, waiter) and math.min(recheckMs or WAITER_TIMEOUT_MS, WAITER_TIMEOUT_MS) or 0
      end
    elseif not recheckMs then
      return
    else
      local isHeartbeatDue = waiter.heartbeatTime >= getTimeMs() and waiter.heartbeatTime <= getTimeMs() + recheckMs
        and waiter.wakeState == 'no'
      if isHeartbeatDue or wakeWaiter(lock, waiter) then standbyCount = standbyCount + 1 end
      if standbyCount >= STANDBY_WAITER_COUNT then return end
    end
  end
end

-- Returns true if waiter is compatible with the holders and the waiters ahead of it. Otherwise returns false, and the
-- time in ms after which that may change without a message, which is infinite unless waiter is on standby.
function Queue.checkAdmission(lock, waiter)
  local occupancy, standbyCount, retryAfterMs = createOccupancy(lock), 0, math.huge
  for predecessor in Waiters.iterate(lock, waiter) do
    addOccupant(predecessor.capacity, occupancy)
    if predecessor.wakeState == 'no' then
      standbyCount = standbyCount + 1
    else
      retryAfterMs = math.min(retryAfterMs, predecessor.expiryTime - getTimeMs())
    end
    if standbyCount >= STANDBY_WAITER_COUNT and not canAdmit(waiter.capacity, occupancy) then
      return false, math.huge
    end
  end
  if canAdmit(waiter.capacity, occupancy) then return true end
  if waiter.waitMode == 'never' then return false, math.huge end
  local remainingMs = Holders.getMinRemainingMs(lock)
  if remainingMs >= 0 then retryAfterMs = math.min(retryAfterMs, remainingMs + 1) end
  return false, Leases.hasForeignHolder(lock) and math.min(retryAfterMs, FOREIGN_HOLDER_POLL_MS) or retryAfterMs
end

-- Adds waiter to the queue, or keeps its position. Returns the time in ms within which it must send its next request.
function Queue.enqueueWaiter(lock, waiter, isActive)
  local isPolling = waiter.waitMode == 'polls'
  local heartbeatMs = isPolling and WAITER_HEARTBEAT_MS or isActive and ACTIVE_HEARTBEAT_MS or IDLE_HEARTBEAT_MS
  waiter.heartbeatTime, waiter.wakeState = getTimeMs() + heartbeatMs, 'no'
  waiter.expiryTime = isPolling and getTimeMs() + WAITER_TIMEOUT_MS or waiter.heartbeatTime + WAITER_TIMEOUT_MS
  Waiters.put(lock, waiter)
  return heartbeatMs
end
