-- The encodings that the fast path and the verbs have in common.

-- A lease record consists of this header, the owner, a space and the call's name.
local function formatLeaseHeader(expiryTime, startTime, minHoldEndTime, token, capacity)
  return string.format('%d %d %d %d %d ', expiryTime, startTime, minHoldEndTime, token, capacity)
end

local function encodeGrant(token, tokenCount)
  return tokenCount == 1 and token or { 'granted', token, tokenCount }
end
