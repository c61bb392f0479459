-- Takes an instance that has stopped serving off the member list, so that no purge waits for it.
local state, _, members, positions = unpack(KEYS)

if redis.call('ZREM', members, ARGV[1]) == 1 and redis.call('EXISTS', state) == 1 then
  redis.call('HINCRBY', state, 'roster', 1)
end
return redis.call('HDEL', positions, ARGV[1], ARGV[1] .. ' details')
