-- The tokens that have ended before their `exp`, each scored by that. ARGV is the most that are kept,
-- the caller's id, the latest `exp` that it knows, and then pairs of an `exp` and a token's label.
-- Returns 0 if the set lacked the caller's id, and so may lack what it has sent before.
local ended, most, caller, latest = KEYS[1], tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local listed, horizon = unpack(redis.call('ZMSCORE', ended, caller, 'horizon'))
redis.call('ZADD', ended, 'GT', ARGV[3], caller)
for index = 4, #ARGV, 2 do
  redis.call('ZADD', ended, ARGV[index], ARGV[index + 1])
end

-- An hour late, since instances go by their own clocks.
local now = tonumber(redis.call('TIME')[1]) - 3600
redis.call('ZREMRANGEBYSCORE', ended, '-inf', now)
-- Those that expire first give way to `horizon`, up to which every token counts as ended.
local excess = redis.call('ZCARD', ended) - most
if excess > 0 then
  local dropped = redis.call('ZPOPMIN', ended, excess + 1)
  redis.call('ZADD', ended, 'GT', dropped[#dropped], 'horizon')
end

local last = redis.call('ZRANGE', ended, -1, -1, 'WITHSCORES')[2]
if last then redis.call('EXPIRE', ended, string.format('%d', last - now)) end
return (listed or (horizon and latest <= tonumber(horizon))) and 1 or 0
