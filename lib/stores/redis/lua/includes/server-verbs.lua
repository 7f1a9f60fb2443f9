-- The verbs that operate on a server. Their key only routes the request through a proxy.

--- @include "commands"
--- @include "server"
--- @include "epoch"
--- @include "leases"
--- @include "queue"
--- @include "sweep"
--- @include "verbs"

-- Updates the epoch, which is part of every reply. Returns 1.
function Verbs.checkEpoch()
  Epoch.checkServerIdentity()
  return 1
end

-- Publishes an empty message, with which a client tests its subscription. Returns 1.
function Verbs.echo(_, clientId)
  Server.publish(clientId, '')
  return 1
end

-- Returns the reply of SCAN, for a proxy that does not support that command.
function Verbs.scan(_, _, cursor, pattern, count)
  return call('SCAN', cursor, 'MATCH', pattern, 'COUNT', count)
end

-- Returns {nextCursor, {{key, owner, 1 for a waiter and 0 for a holder}, ...}} for a page of the claims of clientId.
function Verbs.claims(_, clientId, cursor)
  local nextCursor, page = scanRecords(cursor)
  local claims = {}
  for _, entry in ipairs(page) do
    local _, record, recordType, key, id = unpack(entry)
    local owner = recordType == 'l' and Leases.parse(record).owner or id
    if owner and Queue.getClientId(owner) == clientId then
      claims[#claims + 1] = { key, owner, recordType == 'w' and 1 or 0 }
    end
  end
  return { nextCursor, claims }
end
