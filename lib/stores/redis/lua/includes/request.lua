-- The arguments that batch.lua and cross-slot.lua have in common.

--- @include "clock"

local deadline, nodeEpochArgument = ARGV[1], ARGV[2]

local function isPastDeadline()
  return getTimeMs() > tonumber(deadline)
end
