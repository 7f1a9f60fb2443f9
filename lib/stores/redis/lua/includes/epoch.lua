-- An epoch is a period in which the server has lost no data. Its value is the time at which its grace period ends.
--
-- Fields of the state hash:
--   'epoch'    the current epoch
--   'counter'  the highest token issued before the grace period
--   'server'   the identity of the server that wrote the data
--   'voucher'  the nonce of a slot that has no epoch yet

--- @include "commands"
--- @include "metadata-keys"
--- @include "clock"
--- @include "request"
--- @include "current-epoch"
--- @include "tokens"
--- @include "server"
--- @constant GRACE_PERIOD_MS

local Epoch = {}

-- If isStateLost, any counter was written after the data loss, so 'counter' starts at 0.
local function storeEpoch(newEpoch, isStateLost)
  Server.allowWrites()
  if isStateLost then call('DEL', indexKey) end
  call('HSET', stateKey, 'epoch', formatInteger(newEpoch),
    'counter', isStateLost and '0' or formatInteger(readCounter()))
  call('HDEL', stateKey, 'voucher')
  epoch = newEpoch
end

local function beginEpoch(isStateLost)
  storeEpoch(getTimeMs() + GRACE_PERIOD_MS, isStateLost)
  Server.publish('all', '')
end

-- Sets epoch. A slot adopts the epoch of its node, but a slot without state cannot tell whether the client read that
-- epoch before a flush. It then returns a nonce, which the client sends as ARGV[3] after it has read the epoch again.
function Epoch.load()
  if epoch then return end
  local state = call('HMGET', stateKey, 'epoch', 'voucher')
  local storedEpoch, storedNonce, nodeEpoch = tonumber(state[1]), state[2], tonumber(nodeEpochArgument)
  if storedEpoch and storedEpoch >= (nodeEpoch or 0) then
    epoch = storedEpoch
  elseif not nodeEpoch then
    beginEpoch(true)
  elseif storedEpoch or storedNonce == ARGV[3] then
    storeEpoch(nodeEpoch, not storedEpoch)
  elseif storedNonce then
    return storedNonce
  else
    getTimeMs()
    Server.allowWrites()
    call('HSET', stateKey, 'voucher', formatInteger(timeUs))
    return formatInteger(timeUs)
  end
end

-- Returns 0 outside the grace period. An epoch more than GRACE_PERIOD_MS ahead means that the clock was set back.
function Epoch.getRemainingGraceMs()
  local remainingMs = epoch - getTimeMs()
  return remainingMs > 0 and remainingMs <= GRACE_PERIOD_MS and remainingMs or 0
end

-- Begins an epoch if the data was written before the server's last restart or promotion.
function Epoch.checkServerIdentity()
  local runId = Server.readInfoField('server', 'run_id')
  if not runId then return end
  local identity = runId .. (Server.readInfoField('replication', 'master_replid2') or '')
  local storedIdentity = call('HGET', stateKey, 'server')
  if storedIdentity == identity then return end
  -- A state hash without an identity that is still in its grace period has just been created, after a flush.
  if storedIdentity or Epoch.getRemainingGraceMs() == 0 then beginEpoch(false) end
  call('HSET', stateKey, 'server', identity)
end

-- True during the grace period if nothing has been granted in it. Release 0.1 ignores the grace period, but its grants
-- increase the counter.
function Epoch.canRestore()
  return Epoch.getRemainingGraceMs() > 0 and readCounter() <= tonumber(call('HGET', stateKey, 'counter'))
end

-- Makes every later token greater than token.
function Epoch.raiseCounter(token)
  if token <= readCounter() then return end
  if Epoch.canRestore() then call('HSET', stateKey, 'counter', formatInteger(token)) end
  lastToken = token
end
