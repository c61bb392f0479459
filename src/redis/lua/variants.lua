-- Names the variants that are stored under a key.
local names = {}
for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
  names[#names + 1] = string.match(field, '^stamp:(.*)')
end
return names
