-- Deletes the expired records that crashed processes and minHold leave. Every record starts with its expiry time.
--
-- Fields of the state hash:
--   'sweep'   the time of the next sweep
--   'cursor'  the HSCAN cursor at which it starts

--- @include "commands"
--- @include "metadata-keys"
--- @include "clock"
--- @include "request"
--- @include "server"
--- @include "waiters"

-- Slots are numerous and each is seldom used, so they are swept less often.
local SWEEP_INTERVAL_MS = nodeEpochArgument == '' and 1000 or 60000
local SWEEP_PAGE_DELAY_MS, MAX_SWEEP_PAGES = 50, 10

-- Returns the next cursor, and a page of { field, record, recordType, key, id }. Only types 'h' and 'w' have an id.
local function scanRecords(cursor)
  local reply, page = call('HSCAN', stateKey, cursor, 'COUNT', '200'), {}
  local fields = reply[2]
  for index = 1, #fields, 2 do
    local field, record = fields[index], fields[index + 1]
    local recordType, keyLength, suffix = string.match(field, '^([hw])(%d+):(.*)$')
    if recordType then
      page[#page + 1] =
        { field, record, recordType, string.sub(suffix, 1, keyLength), string.sub(suffix, keyLength + 1) }
    elseif string.find(field, '^[lq]') then
      page[#page + 1] = { field, record, string.sub(field, 1, 1), string.sub(field, 2) }
    end
  end
  return reply[1], page
end

-- Returns the next cursor, and true if more than a quarter of the page had expired.
local function sweepPage(cursor)
  local nextCursor, page = scanRecords(cursor)
  local expiredCount = 0
  for _, entry in ipairs(page) do
    local field, record, recordType, key, id = unpack(entry)
    if tonumber(string.match(record, '^%d+')) <= getTimeMs() then
      expiredCount = expiredCount + 1
      if recordType == 'w' then
        Waiters.remove({ key = key }, Waiters.parse(id, record))
      else
        call('HDEL', stateKey, field)
      end
      if recordType == 'h' then call('ZREM', indexKey, field) end
    end
  end
  return nextCursor, expiredCount * 4 > #page
end

local function sweepIfDue()
  local state = call('HMGET', stateKey, 'sweep', 'cursor')
  local remainingMs = (tonumber(state[1]) or 0) - getTimeMs()
  if remainingMs > 0 and remainingMs <= SWEEP_INTERVAL_MS then return end
  Server.allowWrites()
  local cursor, hasBacklog = state[2] or '0', false
  for _ = 1, MAX_SWEEP_PAGES do
    cursor, hasBacklog = sweepPage(cursor)
    if cursor == '0' or not hasBacklog then break end
  end
  local delayMs = cursor == '0' and SWEEP_INTERVAL_MS or hasBacklog and 0 or SWEEP_PAGE_DELAY_MS
  call('HSET', stateKey, 'sweep', formatInteger(getTimeMs() + delayMs), 'cursor', cursor)
end
