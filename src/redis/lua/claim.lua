-- Answers a flight with an entry that it has not seen, the end of the fetch that it waited for, the origin's
-- Retry-After, a hit-for-miss marker, a lack of room, or how long another holder has left. `OK` means
-- that the flight has the lock. Safe to repeat.
local entries, lock, waiters, hit_for_miss, full, throttle = unpack(KEYS)
local variant, vary, seen, token, lock_ms, channel, max_length, warmed_variant = unpack(ARGV)

-- If none of these keys exists, no check below can apply. SET's own reply is the `OK`.
if lock_ms ~= '0' and redis.call('EXISTS', unpack(KEYS)) == 0 then
  return redis.call('SET', lock, token, 'PX', lock_ms)
end

-- Deletes a key of the wrong type, which would otherwise block this cache key for ever.
local function read(command, key, ...)
  local value = redis.pcall(command, key, ...)
  if type(value) == 'table' and value.err then
    if not string.find(value.err, 'WRONGTYPE', 1, true) then error(value) end
    redis.call('DEL', key)
    return redis.call(command, key, ...)
  end
  return value
end

local function unseen(name, stamp)
  local id, written = string.match(stamp or '', '^(%x+) (%d+)$')
  if not id or string.find(seen, id, 1, true) then return nil end
  local length = redis.call('HSTRLEN', entries, 'entry:' .. name)
  if length > tonumber(max_length) then return { 'large', '', length, '', '' } end
  local entry, checked = unpack(redis.call('HMGET', entries, 'entry:' .. name, 'checked:' .. name))
  if not entry then return nil end
  local time = redis.call('TIME')
  local elapsed = time[1] * 1000 + math.floor(time[2] / 1000) - written
  return { 'entry', id, math.max(elapsed, 0), entry, checked or '' }
end

local stamp, latest, latest_vary = unpack(read('HMGET', entries, 'stamp:' .. variant, 'latest', 'vary'))
local found = unseen(variant, stamp)
if not found and warmed_variant ~= variant then
  found = unseen(warmed_variant, redis.call('HGET', entries, 'stamp:' .. warmed_variant))
end
-- The caller does not know what this key varies by. The latest entry tells it, and often suits it.
if not found and latest and latest_vary ~= vary then
  found = unseen(latest, redis.call('HGET', entries, 'stamp:' .. latest))
end
if found then return found end

local ending = read('HGET', waiters, token)
if ending == 'failed' or ending == 'unshared' then
  redis.call('HDEL', waiters, token)
  return { ending, '', 0, redis.call('HGET', waiters, 'failure') or '', '' }
end

local throttled = redis.call('PTTL', throttle)
if throttled > 0 then return { 'throttled', '', throttled, '', '' } end

if lock_ms == '0' then return { 'nothing', '', 0, '', '' } end

local reason = read('GET', hit_for_miss)
if reason then return { 'pass', reason, 0, '', '' } end
if redis.call('EXISTS', full) == 1 then return { 'full', '', 0, '', '' } end

if redis.call('SET', lock, token, 'NX', 'PX', lock_ms) or read('GET', lock) == token then
  redis.call('HDEL', waiters, token)
  -- If the old entries expired mid-fetch, others would forget the `Vary` and take another variant's lock.
  redis.call('PEXPIRE', entries, lock_ms, 'GT')
  return redis.status_reply('OK')
end

local remaining = redis.call('PTTL', lock)
if remaining == -1 then redis.call('PEXPIRE', lock, lock_ms) end
redis.call('HSET', waiters, token, channel)
redis.call('PEXPIRE', waiters, 5000)
return { 'held', '', math.max(remaining, 0), '', '' }
