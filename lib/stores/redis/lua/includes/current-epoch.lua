-- The epoch for the reply (see epoch.lua). It is nil until the fast path or Epoch.load has read it.

local epoch
