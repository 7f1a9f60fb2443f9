-- Leases: the holders of a key, together with their records in the state hash. A record has no TTL, so it survives the
-- eviction of its key, and it stores what the key cannot.
--
-- The field l<key> is the record of a plain lock's holder. For a sorted set it is a summary without an owner, and each
-- holder has a field <field prefix><owner>, which is also a member of the index.
--
-- A lease is { expiryTime, startTime, minHoldEndTime, token, capacity, owner, name }.

--- @include "commands"
--- @include "metadata-keys"
--- @include "clock"
--- @include "encoding"
--- @include "field-prefixes"
--- @include "server"
--- @include "holders"

local Leases = {}

function Leases.parse(record)
  if not record then return nil end
  local expiryTime, startTime, minHoldEndTime, token, capacity, owner, name =
    string.match(record, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%S*) (.*)$')
  return {
    expiryTime = tonumber(expiryTime), startTime = tonumber(startTime), minHoldEndTime = tonumber(minHoldEndTime),
    token = tonumber(token), capacity = tonumber(capacity), owner = owner, name = name,
  }
end

local function formatLease(lease)
  return formatLeaseHeader(lease.expiryTime, lease.startTime, lease.minHoldEndTime, lease.token, lease.capacity)
    .. lease.owner .. ' ' .. lease.name
end

-- Returns the lease of a holder, or nil for a holder of release 0.1 or of another library.
function Leases.find(lock, owner)
  if lock.capacity == 1 then return lock.record end
  return Leases.parse(call('HGET', stateKey, getFieldPrefix('h', lock.key) .. owner))
end

-- Starts or extends a lease.
function Leases.put(lock, lease)
  local keyExpiryTime = Holders.put(lock, lease.owner, lease.capacity, lease.expiryTime)
  if lease.capacity == 1 then
    lock.record = lease
    return call('HSET', stateKey, 'l' .. lock.key, formatLease(lease))
  end
  local field = getFieldPrefix('h', lock.key) .. lease.owner
  local maxToken = math.max(lease.token, lock.record and lock.record.token or 0)
  lock.record = {
    expiryTime = keyExpiryTime, startTime = 0, minHoldEndTime = 0,
    token = maxToken, capacity = lease.capacity, owner = '', name = '',
  }
  call('HSET', stateKey, 'l' .. lock.key, formatLease(lock.record), field, formatLease(lease))
  call('ZADD', indexKey, '0', field)
end

-- Deletes the lease records of a key. Returns the leases that have not expired.
local function deleteRecords(lock)
  local leases = { lock.record }
  if lock.record.capacity ~= 1 then
    local min, max = getPrefixRange(getFieldPrefix('h', lock.key))
    leases = {}
    for _, field in ipairs(call('ZRANGEBYLEX', indexKey, min, max)) do
      leases[#leases + 1] = Leases.parse(call('HGET', stateKey, field))
      call('HDEL', stateKey, field)
      call('ZREM', indexKey, field)
    end
  end
  call('HDEL', stateKey, 'l' .. lock.key)
  lock.record = nil
  local liveLeases = {}
  for _, lease in ipairs(leases) do
    if lease.expiryTime > getTimeMs() then liveLeases[#liveLeases + 1] = lease end
  end
  return liveLeases
end

-- owner must hold the key.
function Leases.remove(lock, owner)
  Holders.remove(lock, owner)
  if lock.capacity ~= 1 then
    local field = getFieldPrefix('h', lock.key) .. owner
    call('HDEL', stateKey, field)
    call('ZREM', indexKey, field)
  end
  if lock.holderCount == 0 and lock.record then deleteRecords(lock) end
end

-- lock must have a record.
function Leases.removeAll(lock)
  call('DEL', lock.key)
  lock.holderCount = 0
  deleteRecords(lock)
end

-- True if a holder has no record. Its release will not wake the waiters.
function Leases.hasForeignHolder(lock)
  if lock.holderCount == 0 then return false end
  if lock.capacity == 1 then return not lock.record end
  return lock.holderCount > call('ZLEXCOUNT', indexKey, getPrefixRange(getFieldPrefix('h', lock.key)))
end

-- Reads key and reconciles it with its record. Returns the lock of holders.lua with two more fields: record, the parsed
-- l<key>, and queueRecord, the text of q<key>.
function Leases.loadLock(key)
  local lock, records = Holders.read(key), call('HMGET', stateKey, 'l' .. key, 'q' .. key)
  local record = Leases.parse(records[1])
  lock.record, lock.queueRecord = record, records[2]
  if not record then return lock end
  if lock.holderCount == 0 then
    -- A key that is missing before its expiry time was evicted, or else deliberately deleted.
    for _, lease in ipairs(deleteRecords(lock)) do
      if Server.canEvict() then Leases.put(lock, lease) end
    end
  elseif record.owner ~= (lock.owner or '') or lock.capacity == 1 and record.capacity ~= 1 then
    deleteRecords(lock)
  elseif record.startTime > getTimeMs() then
    -- The clock was set back, which has lengthened the lease.
    record.expiryTime, record.startTime = getTimeMs() + record.expiryTime - record.startTime, getTimeMs()
    Leases.put(lock, record)
  end
  return lock
end
