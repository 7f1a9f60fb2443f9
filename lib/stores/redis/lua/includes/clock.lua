-- The server's clock. It is read at most once per script call.

--- @include "commands"
--- @include "metadata-keys"

-- The time in microseconds and in ms. Both are nil until getTimeMs has been called.
local timeUs, timeMs

local function getTimeMs()
  if timeMs then return timeMs end
  local time = redis.pcall('TIME')
  if time[1] then
    timeUs = time[1] * 1000000 + time[2]
  else
    -- TIME is disabled, so derive the time from the TTL of a key that expires at a known date.
    call('HSETNX', stateKey, 'sweep', '0')
    call('PEXPIREAT', stateKey, '4000000000000')
    local remainingMs = redis.pcall('PTTL', stateKey)
    call('PERSIST', stateKey)
    timeUs = (4000000000000 - (tonumber(remainingMs) or call('PTTL', stateKey))) * 1000
  end
  timeMs = math.floor(timeUs / 1000)
  return timeMs
end
