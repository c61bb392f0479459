-- Ends a fetch: checks the token, records the outcome, releases the lock and wakes the waiters.
-- Returns 0, having changed nothing, if the lock was lost. Safe to repeat.
local entries, lock, waiters, hit_for_miss, full = unpack(KEYS)
local token, outcome, payload, keep_ms, variant, vary, id, max_variants = unpack(ARGV)

local function drop(name)
  redis.call('HDEL', entries, 'stamp:' .. name, 'entry:' .. name, 'checked:' .. name)
end

local function make_room_for_variant()
  local count = 0
  local oldest, oldest_time
  for _, field in ipairs(redis.call('HKEYS', entries)) do
    local name = string.match(field, '^stamp:(.*)')
    if name then
      count = count + 1
      local time = tonumber(string.match(redis.call('HGET', entries, field), ' (%d+)$') or 0)
      if not oldest or time < oldest_time then
        oldest = name
        oldest_time = time
      end
    end
  end
  if count >= tonumber(max_variants) then drop(oldest) end
end

local function store()
  local stamp = 'stamp:' .. variant
  local fields = redis.call('HLEN', entries)
  -- Each variant has at least two fields.
  if fields >= 2 * max_variants and redis.call('HEXISTS', entries, stamp) == 0 then
    make_room_for_variant()
  end
  local time = redis.call('TIME')
  local now = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000))
  redis.call('HSET', entries, 'entry:' .. variant, payload, stamp, id .. ' ' .. now,
    'latest', variant, 'vary', vary)
  if fields == 0 or redis.call('PTTL', entries) < tonumber(keep_ms) then
    redis.call('PEXPIRE', entries, keep_ms)
  end
end

-- A fetch made without the lock has no token. The first to bring an entry replaces the hit-for-miss
-- marker with it.
if token == '' then
  if redis.call('EXISTS', lock) == 1 or redis.call('DEL', hit_for_miss) == 0 then return 0 end
  store()
  return 1
end

if redis.call('GET', lock) ~= token then
  local stamp = outcome == 'entry' and redis.call('HGET', entries, 'stamp:' .. variant)
  return stamp and string.find(stamp, id, 1, true) == 1 and 1 or 0
end

-- Once 404s have used up their share of Redis, one is stored only if it has waiters or replaces an entry.
if outcome == 'entry' or (outcome == 'entry-if-wanted' and redis.call('EXISTS', waiters, entries) > 0) then
  store()
end
if outcome == 'full' then redis.call('SET', full, '', 'PX', keep_ms) end
if outcome == 'pass' then
  redis.call('SET', hit_for_miss, payload, 'PX', keep_ms)
  if variant then drop(variant) end
end
redis.call('DEL', lock)

local waiting = redis.call('HGETALL', waiters)
local failed = false
for i = 1, #waiting, 2 do
  local waiter = waiting[i]
  local channel = waiting[i + 1]
  if waiter == 'failure' or channel == 'failed' or channel == 'unshared' then
    -- Left from the fetch before this one, by a waiter that has gone.
    redis.call('HDEL', waiters, waiter)
  else
    -- Only those who waited for this fetch learn of its failure: a later request tries afresh.
    failed = outcome == 'failed'
    if failed or outcome == 'unshared' then
      redis.call('HSET', waiters, waiter, outcome)
    else
      redis.call('HDEL', waiters, waiter)
    end
    -- An ACL may forbid channels. Waiters poll as well.
    redis.pcall('PUBLISH', channel, 'wake ' .. waiter)
  end
end
if failed then redis.call('HSET', waiters, 'failure', payload) end
return 1
