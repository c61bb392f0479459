-- Reads a variant, or else the key's latest, and its hit-for-miss marker. Changes nothing.
local entries, _, _, hit_for_miss = unpack(KEYS)
local variant = ARGV[1]

if redis.call('HEXISTS', entries, 'stamp:' .. variant) == 0 then
  variant = redis.call('HGET', entries, 'latest') or variant
end
local stamp, entry, checked =
  unpack(redis.call('HMGET', entries, 'stamp:' .. variant, 'entry:' .. variant, 'checked:' .. variant))
local time = redis.call('TIME')
local elapsed = time[1] * 1000 + math.floor(time[2] / 1000) - (string.match(stamp or '', ' (%d+)$') or 0)
return { entry or '', math.max(elapsed, 0), redis.call('GET', hit_for_miss) or '', checked or '' }
