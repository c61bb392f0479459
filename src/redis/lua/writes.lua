-- The writes that are under way in the fleet, each with the time by which it has surely ended.
-- With no arguments it lists them. With an id and a lifetime it adds one, and with an id alone removes it.
local writes = KEYS[1]
local id = ARGV[1]
local lifetime = tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

redis.call('ZREMRANGEBYSCORE', writes, '-inf', now)
if not id then
  return redis.call('ZRANGE', writes, 0, -1)
elseif lifetime then
  redis.call('ZADD', writes, now + lifetime, id)
  if redis.call('PTTL', writes) < lifetime then
    redis.call('PEXPIRE', writes, lifetime)
  end
else
  redis.call('ZREM', writes, id)
end
return {}
