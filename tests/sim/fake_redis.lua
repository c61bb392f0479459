-- The Redis commands that the sync script uses, on Lua tables. A database keeps a journal of its
-- writes, so a replica or a snapshot is just a length of that journal.
local databases, current, published, now_ms = {}, nil, nil, 0

local function find(key, kind, create)
  local value = current.keys[key]
  if not value and create then
    value = { kind = kind, data = {} }
    current.keys[key] = value
  end
  if value and value.kind ~= kind then error({ err = 'WRONGTYPE ' .. key }) end
  return value and value.data or {}
end

local function remove(key, kind, ...)
  local data, removed = find(key, kind), 0
  for _, name in ipairs({ ... }) do
    removed, data[name] = removed + (data[name] and 1 or 0), nil
  end
  if not next(data) then current.keys[key] = nil end
  return removed
end

local function sorted(data, before)
  local names = {}
  for name in pairs(data) do names[#names + 1] = name end
  table.sort(names, before)
  return names
end

local function with_values(names, data)
  local flat = {}
  for i, name in ipairs(names) do flat[2 * i - 1], flat[2 * i] = name, data[name] end
  return flat
end

local function milliseconds(id) return tonumber(string.match(id, '^%d+')) end

local reads, writes = {}, {}

function reads.TIME()
  return { string.format('%d', math.floor(now_ms / 1000)), string.format('%d', now_ms % 1000 * 1000) }
end

function reads.TYPE(key) return { ok = current.keys[key] and current.keys[key].kind or 'none' } end

function reads.PUBLISH(channel, message)
  published[#published + 1] = { channel, message }
  return 0
end

function reads.HGET(key, field) return find(key, 'hash')[field] or false end

function reads.HLEN(key) return #sorted(find(key, 'hash')) end

function reads.HGETALL(key) return with_values(sorted(find(key, 'hash')), find(key, 'hash')) end

function reads.HMGET(key, ...)
  local data, values = find(key, 'hash'), { ... }
  for i, field in ipairs(values) do values[i] = data[field] or false end
  return values
end

function reads.ZSCORE(key, member) return find(key, 'zset')[member] or false end

function reads.ZRANGE(key, first, last, option)
  assert(first == 0 and last == -1 and option == 'WITHSCORES', 'only a whole range is faked')
  local data = find(key, 'zset')
  return with_values(sorted(data, function(a, b)
    if data[a] == data[b] then return a < b end
    return tonumber(data[a]) < tonumber(data[b])
  end), data)
end

function reads.XRANGE(key, from, to, _, count)
  from, to = milliseconds(from) or 0, milliseconds(to) or math.huge
  local found = {}
  for _, entry in ipairs(find(key, 'stream')) do
    if entry.at >= from and entry.at <= to and #found < count then found[#found + 1] = entry end
  end
  return found
end

function writes.SET(key)
  current.keys[key] = { kind = 'string' }
  return { ok = 'OK' }
end

function writes.FLUSHALL()
  current.keys = {}
  return { ok = 'OK' }
end

function writes.DEL(key)
  local existed = current.keys[key]
  current.keys[key] = nil
  return existed and 1 or 0
end

function writes.HSET(key, ...)
  local data, fields, added = find(key, 'hash', true), { ... }, 0
  for i = 1, #fields, 2 do
    added, data[fields[i]] = added + (data[fields[i]] and 0 or 1), fields[i + 1]
  end
  return added
end

function writes.HSETNX(key, field, value) return reads.HGET(key, field) and 0 or writes.HSET(key, field, value) end

function writes.HDEL(key, ...) return remove(key, 'hash', ...) end

function writes.ZADD(key, score, member)
  local data = find(key, 'zset', true)
  local added = data[member] and 0 or 1
  data[member] = score
  return added
end

function writes.ZREM(key, ...) return remove(key, 'zset', ...) end

function writes.XADD(key, id, ...)
  local data, fields = find(key, 'stream', true), { ... }
  if id == 'MINID' then
    while data[1] and data[1].at < tonumber(fields[2]) do table.remove(data, 1) end
    id, fields = fields[3], { select(4, ...) }
  end
  if data[1] and data[#data].at >= milliseconds(id) then error({ err = 'ERR the id is too small' }) end
  data[#data + 1] = { id, fields, at = milliseconds(id) }
  return id
end

function writes.XDEL(key, id)
  local data = find(key, 'stream')
  for i, entry in ipairs(data) do
    if entry[1] == id then
      table.remove(data, i)
      return 1
    end
  end
  return 0
end

local function call(command, ...)
  if reads[command] then return reads[command](...) end
  local reply = assert(writes[command], command)(...)
  current.journal[#current.journal + 1] = { command, ... }
  return reply
end

-- Converts as Redis does on the way out of a script.
local function encode(value, out)
  if type(value) == 'string' then
    out[#out + 1] = '$' .. #value .. '\r\n' .. value .. '\r\n'
  elseif type(value) == 'number' then
    out[#out + 1] = string.format(':%d\r\n', value)
  elseif not value then
    out[#out + 1] = '$-1\r\n'
  elseif value.ok then
    out[#out + 1] = '+' .. value.ok .. '\r\n'
  else
    out[#out + 1] = '*' .. #value .. '\r\n'
    for _, item in ipairs(value) do encode(item, out) end
  end
  return out
end

local function decode(packed)
  local words, at = {}, string.find(packed, '\n', 1, true) + 1
  while at <= #packed do
    local length, start = string.match(packed, '^%$(%d+)\r\n()', at)
    words[#words + 1], at = string.sub(packed, start, start + length - 1), start + length + 2
  end
  return words
end

local script
local environment = setmetatable({ redis = { call = call, pcall = call } }, { __index = _G })

local function evaluate(words)
  if words[1] == 'EVAL' and not script then
    script = setfenv(assert(loadstring((string.gsub(words[2], '^#![^\n]*', '')))), environment)
  end
  environment.KEYS = { unpack(words, 4, 3 + words[3]) }
  environment.ARGV = { unpack(words, 4 + words[3]) }
  return script()
end

local fake = {}

function fake.reset() databases = {} end

-- A new database that holds the first `length` writes of another.
function fake.fork(source, length)
  current = { keys = {}, journal = {} }
  for i = 1, length do call(unpack(databases[source].journal[i])) end
  databases[#databases + 1] = current
  return #databases
end

-- Gives the reply, the length of the journal, and what was published.
function fake.run(database, time, packed)
  current, now_ms, published = databases[database], time, {}
  local words = decode(packed)
  local reply
  if string.find(words[1], '^EVAL') then reply = evaluate(words) else reply = call(unpack(words)) end
  return table.concat(encode({ reply, #current.journal, published }, {}))
end

return fake
