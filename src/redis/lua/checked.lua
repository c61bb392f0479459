-- Notes how far in the log an entry is known not to be purged, unless it has been replaced meanwhile.
local variant, id, note = unpack(ARGV)

local stamp = redis.call('HGET', KEYS[1], 'stamp:' .. variant)
if stamp and string.find(stamp, id, 1, true) == 1 then
  redis.call('HSET', KEYS[1], 'checked:' .. variant, note)
end
