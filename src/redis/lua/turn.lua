-- An upstream's `fleet_max_concurrent` and `quota`. A limit of 0 means none.
-- `take` returns 1 if the call may go, and otherwise 0 and the time until the quota has room.
-- `renew` keeps a slot, or adds it again if Redis has lost it. It returns 1 if any instance waits.
-- `release` gives a slot back.
local slots, calls, line = unpack(KEYS)
local action, token, lease_ms, max_slots, quota, counts_ms, step_ms, unreported, me, channel = unpack(ARGV)
local PLACE_MS = 400

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function keep(key, ms)
  if redis.call('PTTL', key) < tonumber(ms) then redis.call('PEXPIRE', key, ms) end
end

local function hold_slot()
  redis.call('ZADD', slots, now + lease_ms, token)
  keep(slots, lease_ms)
end

-- The instances that wait, the earliest first. One that has stopped asking loses its place.
local function waiting()
  local fields = redis.call('HGETALL', line)
  local list = {}
  for i = 1, #fields, 2 do
    local since, asked, wake = string.match(fields[i + 1], '^(%d+) (%d+) (.*)$')
    if since and asked + PLACE_MS > now then
      list[#list + 1] = { id = fields[i], since = tonumber(since), channel = wake }
    else
      redis.call('HDEL', line, fields[i])
    end
  end
  table.sort(list, function(a, b) return a.since < b.since or (a.since == b.since and a.id < b.id) end)
  return list
end

local function wake_first()
  local first = waiting()[1]
  -- An ACL may forbid channels. Those who wait poll as well.
  if first then redis.pcall('PUBLISH', first.channel, 'wake ' .. first.id) end
end

-- Calls are counted in steps, each under the time at which it stops counting.
local function count_calls(count)
  local ends = (math.floor(now / step_ms) + 1) * step_ms + counts_ms
  redis.call('HINCRBY', calls, string.format('%d', ends), count)
  keep(calls, string.format('%d', ends - now))
end

local function calls_left()
  local fields = redis.call('HGETALL', calls)
  local left = tonumber(quota)
  local first_end = math.huge
  for i = 1, #fields, 2 do
    local ends = tonumber(fields[i])
    if ends > now then
      left = left - fields[i + 1]
      first_end = math.min(first_end, ends)
    else
      redis.call('HDEL', calls, fields[i])
    end
  end
  return left, left > 0 and 0 or first_end - now
end

if action == 'renew' then
  hold_slot()
  return waiting()[1] and 1 or 0
elseif action == 'release' then
  redis.call('ZREM', slots, token)
  wake_first()
  return 0
end

local room = math.huge
local wait = 0
if quota ~= '0' then
  if unreported ~= '0' then count_calls(unreported) end
  room, wait = calls_left()
end
if max_slots ~= '0' then
  redis.call('ZREMRANGEBYSCORE', slots, '-inf', now)
  if redis.call('ZSCORE', slots, token) then return { 1, 0 } end
  room = math.min(room, max_slots - redis.call('ZCARD', slots))
end

local ahead = 0
local since = now
for _, other in ipairs(waiting()) do
  if other.id == me then
    since = other.since
    break
  end
  ahead = ahead + 1
end
if ahead >= room then
  if me ~= '' then
    redis.call('HSET', line, me, string.format('%d %d %s', since, now, channel))
    keep(line, PLACE_MS)
  end
  return { 0, wait }
end

if quota ~= '0' then count_calls(1) end
if max_slots ~= '0' then hold_slot() end
redis.call('HDEL', line, me)
if room > 1 then wake_first() end
return { 1, 0 }
