-- Extends the lease if the token still holds it.
local entries, lease = unpack(KEYS)
local token, lease_ms = unpack(ARGV)

if redis.call('GET', lease) ~= token then return 0 end
redis.call('PEXPIRE', entries, lease_ms, 'GT')
return redis.call('PEXPIRE', lease, lease_ms)
