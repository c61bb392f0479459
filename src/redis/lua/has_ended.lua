-- Whether the token with this `exp` and this label is among those that ended.lua keeps.
local ended = KEYS[1]
local expires = tonumber(ARGV[1])
local label = ARGV[2]
local listed, horizon = unpack(redis.call('ZMSCORE', ended, label, 'horizon'))
return (listed or (horizon and expires <= tonumber(horizon))) and 1 or 0
