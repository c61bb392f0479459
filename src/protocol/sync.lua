-- One exchange with the log: appends this instance's record and the inbox, renews its membership,
-- acknowledges what it has applied, and returns what it has not.
-- During an upgrade the previous release runs its own script on these keys, so no field may change its meaning.
local state, log, members, positions, inbox, replicas = unpack(KEYS)
local me, details, channels, member_ttl, capacity, spare_id, term, first_run, my_epoch, applied,
  record, weight, authors, known_members_version, complete_list, lapsed, replicas_term, my_replicas = unpack(ARGV)
local INBOX_BATCH = 100
local MAX_EVENT_BYTES = 65536
local MAX_EVENT_FIELDS = 2004
local READ_RECORDS = 1000
local READ_WEIGHT = 10000
local MAX_REPLICAS = 64

local function text(number) return string.format('%d', number) end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A key of the wrong type counts as lost.
local function present(key, kind)
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then redis.call('DEL', key) end
  return found == kind
end

local intact = present(state, 'hash')
intact = present(log, 'stream') and intact
local has_members = present(members, 'zset')
present(positions, 'hash')
present(replicas, 'hash')

local epoch, head, primary, list, since, roster, complete =
  unpack(redis.call('HMGET', state, 'epoch', 'head', 'primary', 'list', 'since', 'roster', 'complete'))
head = tonumber(head)
since = tonumber(since)
roster = tonumber(roster)
applied = tonumber(applied)

-- Without INFO, a server shows that it is new by not knowing this script: scripts are neither saved
-- nor replicated. One that has only lost keys keeps its term, and with that the replicas that it must wait for.
if term == '' then
  local known = primary or redis.call('HGET', replicas, 'term') or (replicas_term ~= '' and replicas_term)
  term = first_run == '0' and known or spare_id
end

-- The epoch. A promoted replica or a restored file may lack the log's end, so it starts a new one.
if not (intact and tonumber(epoch) and head and since and roster) or primary ~= term
  or (epoch == my_epoch and applied > head) then
  epoch = spare_id
  head = 0
  has_members = false
  redis.call('DEL', log)
  redis.call('XADD', log, '0-1', 'epoch', epoch)
end
if epoch ~= my_epoch then applied = 0 end

if not (has_members and list) then
  list = spare_id
  since = now
  roster = 0
  redis.call('DEL', positions)
end
if complete_list == list then complete = list end

-- The log. Its counter moves by a record's weight, so trimming by counter bounds its size.
local head_before = head
local function append(size, ...)
  head = head + size
  redis.call('XADD', log, 'MINID', '~', text(math.max(head - capacity, 0)), text(head) .. '-0', 'by', me, ...)
end

local appended = 0
if record ~= '' then
  append(tonumber(weight), 'changes', record)
  appended = head
end

local events = redis.call('TYPE', inbox).ok == 'stream'
  and redis.call('XRANGE', inbox, '-', '+', 'COUNT', INBOX_BATCH) or {}
for _, event in ipairs(events) do
  local id, fields = unpack(event)
  local bytes = 0
  for _, field in ipairs(fields) do bytes = bytes + #field end
  if bytes > MAX_EVENT_BYTES or #fields > MAX_EVENT_FIELDS then
    append(1, 'oversized', id)
  else
    append(math.max(#fields / 2, math.ceil(bytes / 16)), 'event', id, unpack(fields))
  end
  redis.call('XDEL', inbox, id)
end
if head > head_before then redis.pcall('PUBLISH', channels .. 'all', 'log ' .. me) end

-- The members. Redis's clock alone removes no one: the caller must have seen the lease end.
local function details_field(member) return member .. ' details' end
local function renewal(score, its_details) return score .. ':' .. string.match(its_details or '', '^%d*') end

roster = roster + redis.call('ZADD', members, text(now + member_ttl), me)
for member, last_renewal in string.gmatch(lapsed, '(%S+) (%S+)') do
  local score = redis.call('ZSCORE', members, member)
  if score and tonumber(score) <= now
    and renewal(score, redis.call('HGET', positions, details_field(member))) == last_renewal then
    redis.call('ZREM', members, member)
    redis.call('HDEL', positions, member, details_field(member))
    roster = roster + 1
  end
end
redis.call('HSET', state, 'epoch', epoch, 'head', text(head), 'primary', term,
  'list', list, 'since', text(since), 'roster', text(roster), 'complete', complete or '')

local position = epoch .. ' ' .. text(applied)
redis.call('HSET', positions, me, position, details_field(me), details)
for author in string.gmatch(authors, '%S+') do
  redis.pcall('PUBLISH', channels .. author, 'applied ' .. me .. ' ' .. position)
end

local version = list .. ':' .. text(roster)
local listed = {}
if version ~= known_members_version then
  local scores = redis.call('ZRANGE', members, 0, -1, 'WITHSCORES')
  for i = 1, #scores, 2 do
    local member = scores[i]
    local its_position, its_details = unpack(redis.call('HMGET', positions, member, details_field(member)))
    listed[#listed + 1] = { member, its_position or '', renewal(scores[i + 1], its_details), its_details or '' }
  end
end

-- The replicas that this primary has had, for instances that join after one has gone.
if redis.call('HGET', replicas, 'term') ~= term or redis.call('HLEN', replicas) > MAX_REPLICAS then
  redis.call('DEL', replicas)
  redis.call('HSET', replicas, 'term', term)
end
for name, standing, changed in string.gmatch(replicas_term == term and my_replicas or '', '(%S+) (%S+) (%d)') do
  redis.call(changed == '1' and 'HSET' or 'HSETNX', replicas, name, standing)
end

local floor = math.max(head - capacity, 0)
local from = math.max(applied, floor)
local records = from < head
  and redis.call('XRANGE', log, text(from + 1), text(from + READ_WEIGHT), 'COUNT', READ_RECORDS) or {}

return {
  { epoch, floor, head, appended, #events == INBOX_BATCH and 1 or 0, records },
  { list, math.max(now - since, 0), complete == list and 1 or 0, version, listed },
  redis.call('HGETALL', replicas),
}
