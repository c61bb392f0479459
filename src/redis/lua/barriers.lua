-- One instance's exchange about one database: who follows it, and how far that one has got.
-- A member is "INSTANCE TOKEN". It asks with a reading of its own clock, and gets that back once all
-- that was committed before has been purged.
local lock, asks, answers = unpack(KEYS)
local member, channels, lock_ms, wants_lock, asked, is_urgent = unpack(ARGV, 1, 6)

local function wake(other)
  local instance, token = string.match(other, '^(.*) (.*)$')
  -- An ACL may forbid channels. Members poll as well.
  if instance then redis.pcall('PUBLISH', channels .. instance, 'wake ' .. token) end
end

-- The hashes expire as a whole, so that dead members do not pile up. Live ones ask again.
local function put(hash, field, value)
  redis.call('HSET', hash, field, value)
  redis.call('PEXPIRE', hash, lock_ms, 'NX')
end

for index = 7, #ARGV, 2 do
  put(answers, ARGV[index], ARGV[index + 1])
  wake(ARGV[index])
end
local answer = redis.call('HGET', answers, member)
redis.call('HDEL', answers, member)

local holder = redis.call('GET', lock)
if wants_lock == '1' and (not holder or holder == member) then
  redis.call('SET', lock, member, 'PX', lock_ms)
  local open = redis.call('HGETALL', asks)
  redis.call('DEL', asks)
  return { 1, answer, open }
end

if holder == member then
  redis.call('DEL', lock)
elseif holder and asked ~= '' then
  put(asks, member, asked)
  if is_urgent == '1' then wake(holder) end
end
return { 0, answer, {} }
