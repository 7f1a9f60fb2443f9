-- The server's memory limit, INFO fields and channels.

--- @include "commands"
--- @include "metadata-keys"

local Server = {}

-- A server at maxmemory rejects a write that allocates only if it is the script's first write.
function Server.allowWrites()
  Server.hasWritten = Server.hasWritten or call('HDEL', stateKey, '')
end

-- Returns nil if INFO is disabled or lacks the field.
function Server.readInfoField(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':(%S+)') or nil
end

-- A server that does not report its eviction policy is assumed to evict.
function Server.canEvict()
  Server.evictionPolicy = Server.evictionPolicy or Server.readInfoField('memory', 'maxmemory_policy') or 'unknown'
  return Server.evictionPolicy ~= 'noeviction'
end

-- Prepends the key prefix to name, which is a client id or 'all'.
function Server.getChannel(name)
  return string.match(stateKey, '^(.*)%zstate') .. name
end

-- Returns true if the channel has a subscriber. Messages are only hints, so a disabled PUBLISH is not an error.
function Server.publish(name, message)
  return (tonumber(redis.pcall('PUBLISH', Server.getChannel(name), message)) or 0) > 0
end
