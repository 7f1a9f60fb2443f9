-- The common prefix of a key's holders (record type 'h') or waiters ('w'), in the state hash and in the index.

-- The length separates the fields of key from those of a longer key that starts with it.
local function getFieldPrefix(recordType, key)
  return recordType .. #key .. ':' .. key
end

-- Returns the ZRANGEBYLEX bounds of the members that start with fieldPrefix. The rest of a member is ASCII.
local function getPrefixRange(fieldPrefix)
  return '[' .. fieldPrefix, '(' .. fieldPrefix .. '\255'
end
