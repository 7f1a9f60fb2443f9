-- Calls Redis commands.

-- Like redis.call, but the error message always names the command.
local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then error(reply.err .. ' (command: ' .. command .. ')', 0) end
  return reply
end

-- Lua's implicit conversion rounds to 14 digits.
local function formatInteger(number)
  return string.format('%d', number)
end
