-- The tokens that have ended before their `exp`, each scored by that. ARGV is the most that are kept,
-- and then pairs of an `exp` and a token's label. Past the most, those that expire first give way to
-- `horizon`, up to which every token counts as ended.
local ended, most = KEYS[1], tonumber(ARGV[1])
for index = 2, #ARGV, 2 do
  redis.call('ZADD', ended, ARGV[index], ARGV[index + 1])
end

-- An hour late, since instances go by their own clocks.
local now = tonumber(redis.call('TIME')[1]) - 3600
redis.call('ZREMRANGEBYSCORE', ended, '-inf', now)
local excess = redis.call('ZCARD', ended) - most
if excess > 0 then
  local dropped = redis.call('ZPOPMIN', ended, excess + 1)
  redis.call('ZADD', ended, 'GT', dropped[#dropped], 'horizon')
end

local last = redis.call('ZRANGE', ended, -1, -1, 'WITHSCORES')[2]
if last then redis.call('EXPIRE', ended, string.format('%d', last - now)) end
return 1
