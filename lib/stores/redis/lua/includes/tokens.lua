-- Fencing tokens. They follow the clock in microseconds, and the counter keeps them increasing when the clock does not.

--- @include "commands"
--- @include "metadata-keys"
--- @include "clock"

-- The highest token issued, and the value at counterKey. They may differ until saveCounter is called.
local lastToken, storedToken

local function readCounter()
  if not lastToken then
    storedToken = tonumber(call('GET', counterKey)) or 0
    lastToken = storedToken
  end
  return lastToken
end

-- Allocates up to requestedCount consecutive tokens. Returns the first token and their count.
local function allocateTokens(requestedCount)
  getTimeMs()
  if not lastToken then
    -- The next token is nearly always timeUs, so the command that reads the counter also stores that value.
    lastToken = tonumber(call('GETSET', counterKey, formatInteger(timeUs))) or 0
    storedToken = timeUs
  end
  local firstToken = math.max(lastToken + 1, timeUs)
  -- After data loss, tokens restart from the clock, so never reserve more than 1 ms ahead of it.
  local tokenCount = math.max(1, math.min(requestedCount, timeUs + 1000 - firstToken))
  lastToken = firstToken + tokenCount - 1
  return firstToken, tokenCount
end

local function saveCounter()
  if lastToken ~= storedToken then call('GETSET', counterKey, formatInteger(lastToken)) end
end
