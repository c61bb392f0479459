-- Adds to the set of tokens that have ended early, which is scored by their `exp`.
-- After its first three, ARGV holds pairs of an `exp` and a token's label.
-- Returns 0 if the set lacked the caller's id, and so may lack what it has sent before.
local ended = KEYS[1]
local max_tokens = tonumber(ARGV[1])
local caller = ARGV[2]
local latest = tonumber(ARGV[3]) -- The latest `exp` that the caller knows.
local listed, horizon = unpack(redis.call('ZMSCORE', ended, caller, 'horizon'))
redis.call('ZADD', ended, 'GT', ARGV[3], caller)
for index = 4, #ARGV, 2 do
  redis.call('ZADD', ended, ARGV[index], ARGV[index + 1])
end

-- An hour late, since instances go by their own clocks.
local now = tonumber(redis.call('TIME')[1]) - 3600
redis.call('ZREMRANGEBYSCORE', ended, '-inf', now)
-- A full set drops the tokens that expire first. Every token that expires by `horizon` then counts as ended.
local excess = redis.call('ZCARD', ended) - max_tokens
if excess > 0 then
  local dropped = redis.call('ZPOPMIN', ended, excess + 1)
  redis.call('ZADD', ended, 'GT', dropped[#dropped], 'horizon')
end

local last = redis.call('ZRANGE', ended, -1, -1, 'WITHSCORES')[2]
if last then redis.call('EXPIRE', ended, string.format('%d', last - now)) end
return (listed or (horizon and latest <= tonumber(horizon))) and 1 or 0
