-- The token counter, the state hash and the index, which are the last three KEYS of batch.lua.

local counterKey, stateKey, indexKey = KEYS[#KEYS - 2], KEYS[#KEYS - 1], KEYS[#KEYS]
