-- One exchange with the log: appends this instance's record and the inbox, renews its membership,
-- acknowledges what it has applied, and returns what it has not.
local state, log, members, positions, inbox = unpack(KEYS)
local me, my_epoch, applied, member_ttl, capacity, spare_epoch, known_roster, record, weight, channels =
  unpack(ARGV, 1, 10)
local FIRST_AUTHOR = 11
local INBOX_BATCH, MAX_EVENT_BYTES, MAX_EVENT_FIELDS, READ_RECORDS, READ_WEIGHT = 100, 65536, 2004, 1000, 10000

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

-- One spell as primary. A process that is promoted again keeps its run_id, and may hold its old log.
local info = redis.call('INFO', 'server', 'replication')
local term = string.match(info, 'run_id:(%x+)') .. (string.match(info, 'master_replid2:(%x+)') or '')
local epoch, head, primary, since, roster =
  unpack(redis.call('HMGET', state, 'epoch', 'head', 'primary', 'since', 'roster'))
head, since, roster, applied = tonumber(head), tonumber(since), tonumber(roster), tonumber(applied)

-- A promoted replica or a restored file may lack the log's end, so what it holds cannot be trusted.
if not (intact and tonumber(epoch) and head and since and roster) or primary ~= term
  or (epoch == my_epoch and applied > head) then
  epoch, head, has_members = spare_epoch, 0, false
  redis.call('DEL', log)
  redis.call('XADD', log, '0-1', 'epoch', epoch)
end
if epoch ~= my_epoch then applied = 0 end

local list = redis.call('HGET', state, 'list')
if not (has_members and list) then
  list, since, roster = spare_epoch, now, 0
  redis.call('DEL', positions)
end

-- The counter moves by a record's weight, so trimming by counter bounds the log's size.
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
  local id, fields, bytes = event[1], event[2], 0
  for _, field in ipairs(fields) do bytes = bytes + #field end
  if bytes > MAX_EVENT_BYTES or #fields > MAX_EVENT_FIELDS then
    append(1, 'oversized', id)
  else
    append(math.max(#fields / 2, math.ceil(bytes / 16)), 'event', id, unpack(fields))
  end
  redis.call('XDEL', inbox, id)
end
if head > head_before then redis.pcall('PUBLISH', channels .. 'all', 'log ' .. me) end

roster = roster + redis.call('ZADD', members, text(now + member_ttl), me)
for _, silent in ipairs(redis.call('ZRANGE', members, '-inf', text(now), 'BYSCORE')) do
  redis.call('ZREM', members, silent)
  redis.call('HDEL', positions, silent)
  roster = roster + 1
end
redis.call('HSET', state, 'epoch', epoch, 'head', text(head), 'primary', term,
  'list', list, 'since', text(since), 'roster', text(roster))

if epoch == my_epoch then
  local position = epoch .. ' ' .. text(applied)
  redis.call('HSET', positions, me, position)
  for i = FIRST_AUTHOR, #ARGV do
    redis.pcall('PUBLISH', channels .. ARGV[i], 'applied ' .. me .. ' ' .. position)
  end
end

local version, listed = list .. ':' .. text(roster), {}
if version ~= known_roster then
  for i, member in ipairs(redis.call('ZRANGE', members, 0, -1)) do
    listed[i] = { member, redis.call('HGET', positions, member) or '' }
  end
end

local floor = math.max(head - capacity, 0)
local from = math.max(applied, floor)
local records = from < head
  and redis.call('XRANGE', log, text(from + 1), text(from + READ_WEIGHT), 'COUNT', READ_RECORDS) or {}

return { epoch, floor, head, appended, #events == INBOX_BATCH and 1 or 0, records,
  list, math.max(now - since, 0), version, listed }
