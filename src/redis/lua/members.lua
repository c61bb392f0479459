-- Lists each member with the time left of its membership, and what it says about itself.
local _, _, members, positions = unpack(KEYS)

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local scores = redis.call('ZRANGE', members, 0, -1, 'WITHSCORES')
local listed = {}
for i = 1, #scores, 2 do
  local details = redis.call('HGET', positions, scores[i] .. ' details') or ''
  listed[#listed + 1] = { scores[i], math.max(scores[i + 1] - now, 0), details }
end
return listed
