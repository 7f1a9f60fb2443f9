-- The fast path, for plain locks without another holder or a waiter. It handles a group of operations with the same
-- parameters, with one command for the whole group wherever Redis allows it. It reports only successes: an operation
-- for which it sets no result falls back to its verb.
--
-- The group's lock keys are keys[first..last], and the owner of keys[index] is ARGV[index + ownerOffset].

--- @include "commands"
--- @include "metadata-keys"
--- @include "clock"
--- @include "request"
--- @include "current-epoch"
--- @include "tokens"
--- @include "encoding"

-- Reads fields of the state hash, of which the first two must be 'epoch' and 'sweep'. Returns their values and the
-- time, or nothing if the epoch is outdated or in its grace period, a sweep is due, or the deadline has passed.
local function readStateIfReady(fields)
  local state = call('HMGET', stateKey, unpack(fields))
  local storedEpoch, now = tonumber(state[1]), getTimeMs()
  local isEpochReady = storedEpoch and storedEpoch <= now and storedEpoch >= (tonumber(nodeEpochArgument) or 0)
  if not isEpochReady or (tonumber(state[2]) or 0) <= now or isPastDeadline() then return end
  epoch = storedEpoch
  return state, now
end

-- Appends the field <recordType><key> for each key of the group.
local function appendFields(fields, recordType, keys, first, last)
  local offset = #fields + 1 - first
  for index = first, last do fields[offset + index] = recordType .. keys[index] end
  return fields
end

-- Without an index no key has waiters, so a group need not read the queue record of each key.
local function canHaveWaiters(first, last)
  return first == last or call('EXISTS', indexKey) == 1
end

local function acquireUncontended(results, keys, first, last, ownerOffset, ttlMs, minHoldMs, requestedTokenCount, name)
  local fields, keyCount = appendFields({ 'epoch', 'sweep' }, 'l', keys, first, last), last - first + 1
  if canHaveWaiters(first, last) then appendFields(fields, 'q', keys, first, last) end
  local state, now = readStateIfReady(fields)
  if not state then return end

  -- SET NX alone is not enough: on Kvrocks it overwrites a sorted set.
  local isGroupFree = call('EXISTS', unpack(keys, first, last)) == 0
  local records, grants, length, header = {}, {}, 0, nil
  for index = first, last do
    local key, owner, fieldIndex = keys[index], ARGV[index + ownerOffset], index - first + 3
    local isFree = not state[fieldIndex] and not state[fieldIndex + keyCount]
      and (isGroupFree or call('EXISTS', key) == 0)
    if isFree and call('SET', key, owner, 'NX', 'PX', ttlMs) then
      local token, tokenCount = allocateTokens(requestedTokenCount)
      -- A record's token only orders the holders of one key, so all records can share the group's first token.
      header = header or formatLeaseHeader(now + ttlMs, now, minHoldMs > 0 and now + minHoldMs or 0, token, 1)
      records[length + 1], records[length + 2], length = fields[fieldIndex], header .. owner .. ' ' .. name, length + 2
      grants[index] = encodeGrant(token, tokenCount)
    end
  end
  if header then call('HSET', stateKey, unpack(records)) end
  for index = first, last do results[index] = grants[index] end
end

local function renewUncontended(results, keys, first, last, ownerOffset, ttlMs)
  local fields, records, renewals = appendFields({ 'epoch', 'sweep' }, 'l', keys, first, last), {}, {}
  local state, now = readStateIfReady(fields)
  if not state then return end
  local owners = call('MGET', unpack(keys, first, last))
  local expiryText, ttlText = formatInteger(now + ttlMs), formatInteger(ttlMs)
  for index = first, last do
    local owner, fieldIndex = ARGV[index + ownerOffset], index - first + 3
    -- Matches a lease record with capacity 1 and no minHold.
    local suffix, startTime, recordOwner = string.match(state[fieldIndex] or '', '^%d+( (%d+) 0 %d+ 1 (%S+) .*)$')
    if owners[fieldIndex - 2] == owner and recordOwner == owner and tonumber(startTime) <= now then
      renewals[index] = call('PEXPIRE', keys[index], ttlText)
      records[#records + 1], records[#records + 2] = fields[fieldIndex], expiryText .. suffix
    end
  end
  if records[1] then call('HSET', stateKey, unpack(records)) end
  for index = first, last do results[index] = renewals[index] end
end

local function confirmUncontended(results, keys, first, last, ownerOffset, token)
  if not readStateIfReady({ 'epoch', 'sweep' }) then return end
  local owners = call('MGET', unpack(keys, first, last))
  lastToken = math.max(readCounter(), tonumber(token))
  for index = first, last do results[index] = owners[index - first + 1] == ARGV[index + ownerOffset] and 1 or nil end
end

local function releaseUncontended(results, keys, first, last, ownerOffset)
  local queueRecords = canHaveWaiters(first, last)
    and call('HMGET', stateKey, unpack(appendFields({}, 'q', keys, first, last)))
  local owners, ownedKeys, releases, ownedCount = call('MGET', unpack(keys, first, last)), {}, {}, 0
  for index = first, last do
    local replyIndex = index - first + 1
    if owners[replyIndex] == ARGV[index + ownerOffset] and not (queueRecords and queueRecords[replyIndex]) then
      ownedCount = ownedCount + 1
      ownedKeys[ownedCount], releases[index] = keys[index], 1
    end
  end
  if ownedCount == 0 then return end
  call('HDEL', stateKey, unpack(appendFields({}, 'l', ownedKeys, 1, ownedCount)))
  call('DEL', unpack(ownedKeys))
  for index = first, last do results[index] = releases[index] end
end

-- parameters is [verb, ...arguments], with the arguments of lock-verbs.lua. Returns nothing if they have no fast path,
-- and false after an error, which the verb will raise again and report.
local function runFastPath(parameters, results, keys, first, last, ownerOffset)
  if parameters[1] == 'acquire' and parameters[2] == 1 then
    return pcall(acquireUncontended, results, keys, first, last, ownerOffset,
      parameters[3], parameters[4], parameters[5], parameters[6])
  elseif parameters[1] == 'release' and parameters[2] == 0 then
    return pcall(releaseUncontended, results, keys, first, last, ownerOffset)
  elseif parameters[1] == 'renew' and parameters[3] == 0 then
    return pcall(renewUncontended, results, keys, first, last, ownerOffset, parameters[2])
  elseif parameters[1] == 'confirm' then
    return pcall(confirmUncontended, results, keys, first, last, ownerOffset, parameters[2])
  end
end
