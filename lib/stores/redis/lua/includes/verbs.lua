-- The operations of batch.lua, by their names in the protocol. Each takes the operation's key and owner, followed by
-- the arguments in its parameters.

local Verbs = {}
