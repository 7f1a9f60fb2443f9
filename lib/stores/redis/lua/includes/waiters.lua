-- The waiters of a key, in order. The cost of an operation does not depend on their number.
--
-- Each waiter has a field <field prefix><id> in the state hash, and a member <field prefix><sequence><id> in the index,
-- which sorts them. The field q<key> exists while the key may have waiters: '<expiry time> <last sequence>'.
--
-- A waiter has these fields:
--   id                                  its owner, without Redlock's round number
--   expiryTime                          when it loses its position
--   heartbeatTime                       when its next request is due
--   sequence                            its sort key in the queue
--   capacity, ttlMs, tokenCount, name   the parameters of its acquire
--   waitMode                            'polls': it has no subscription
--                                       'hears': it receives wake-up messages
--                                       'accepts': it also accepts direct grants
--                                       'never': it does not join the queue, so this value is not stored
--   wakeState                           'no': it has not been woken since its last request
--                                       'heard': it was woken, and polls or has a subscriber
--                                       'unheard': it was woken, but the message had no subscriber

--- @include "commands"
--- @include "metadata-keys"
--- @include "clock"
--- @include "field-prefixes"

local Waiters = {}
local SEQUENCE_DIGITS, PAGE_SIZE = 16, 5

-- Removes the '#<round>' suffix of a Redlock owner, so that it keeps its position across rounds.
function Waiters.getId(owner)
  return string.match(owner, '^[^#]*')
end

local function formatMember(fieldPrefix, sequence, id)
  return fieldPrefix .. string.format('%016d', sequence) .. id
end

function Waiters.parse(id, record)
  if not record then return nil end
  local expiryTime, heartbeatTime, sequence, capacity, ttlMs, tokenCount, waitMode, wakeState, name =
    string.match(record, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%a+) (%a+) (.*)$')
  return {
    id = id, expiryTime = tonumber(expiryTime), heartbeatTime = tonumber(heartbeatTime), sequence = tonumber(sequence),
    capacity = tonumber(capacity), ttlMs = tonumber(ttlMs), tokenCount = tonumber(tokenCount),
    waitMode = waitMode, wakeState = wakeState, name = name,
  }
end

function Waiters.find(lock, id)
  return lock.queueRecord and Waiters.parse(id, call('HGET', stateKey, getFieldPrefix('w', lock.key) .. id)) or nil
end

local function getLastSequence(lock)
  return lock.queueRecord and tonumber(string.match(lock.queueRecord, ' (%d+)')) or 0
end

function Waiters.getNextSequence(lock)
  getTimeMs()
  return math.max(timeUs, getLastSequence(lock) + 1)
end

function Waiters.writeRecord(lock, waiter)
  local header = string.format('%d %d %d %d %d %d %s %s ', waiter.expiryTime, waiter.heartbeatTime, waiter.sequence,
    waiter.capacity, waiter.ttlMs, waiter.tokenCount, waiter.waitMode, waiter.wakeState)
  call('HSET', stateKey, getFieldPrefix('w', lock.key) .. waiter.id, header .. waiter.name)
end

-- Adds waiter to the queue, or updates it.
function Waiters.put(lock, waiter)
  local queueExpiryTime =
    math.max(waiter.expiryTime, lock.queueRecord and tonumber(string.match(lock.queueRecord, '^%d+')) or 0)
  lock.queueRecord = string.format('%d %d', queueExpiryTime, math.max(waiter.sequence, getLastSequence(lock)))
  call('HSET', stateKey, 'q' .. lock.key, lock.queueRecord)
  Waiters.writeRecord(lock, waiter)
  call('ZADD', indexKey, '0', formatMember(getFieldPrefix('w', lock.key), waiter.sequence, waiter.id))
end

function Waiters.remove(lock, waiter)
  local fieldPrefix = getFieldPrefix('w', lock.key)
  call('HDEL', stateKey, fieldPrefix .. waiter.id)
  call('ZREM', indexKey, formatMember(fieldPrefix, waiter.sequence, waiter.id))
end

-- Returns an iterator over the live waiters, or over those ahead of endWaiter. It removes expired ones.
function Waiters.iterate(lock, endWaiter)
  if not lock.queueRecord then return function() end end
  local fieldPrefix = getFieldPrefix('w', lock.key)
  local min, max = getPrefixRange(fieldPrefix)
  if endWaiter then max = '(' .. formatMember(fieldPrefix, endWaiter.sequence, endWaiter.id) end
  local page, index = call('ZRANGEBYLEX', indexKey, min, max, 'LIMIT', '0', PAGE_SIZE), 0
  if not page[1] and not endWaiter then
    call('HDEL', stateKey, 'q' .. lock.key)
    lock.queueRecord = nil
  end
  return function()
    while true do
      if index == PAGE_SIZE then
        page, index = call('ZRANGEBYLEX', indexKey, '(' .. page[index], max, 'LIMIT', '0', PAGE_SIZE), 0
      end
      index = index + 1
      if not page[index] then return nil end
      local waiter = Waiters.find(lock, string.sub(page[index], #fieldPrefix + SEQUENCE_DIGITS + 1))
      if waiter and waiter.expiryTime > getTimeMs() then return waiter end
      if waiter then Waiters.remove(lock, waiter) end
      call('ZREM', indexKey, page[index])
    end
  end
end

-- Beyond the first 100 waiters, the count includes expired ones until they are swept.
function Waiters.count(lock)
  local waiterCount = 0
  for _ in Waiters.iterate(lock) do
    waiterCount = waiterCount + 1
    if waiterCount == 100 then return call('ZLEXCOUNT', indexKey, getPrefixRange(getFieldPrefix('w', lock.key))) end
  end
  return waiterCount
end
