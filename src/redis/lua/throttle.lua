-- Says how long the origin's Retry-After has left to run. With a time, starts it first.
if ARGV[1] then redis.call('SET', KEYS[1], '', 'PX', ARGV[1]) end
return math.max(redis.call('PTTL', KEYS[1]), 0)
