-- Extends the lock if the token still holds it.
local entries, lock = unpack(KEYS)
local token, lock_ms = unpack(ARGV)

if redis.call('GET', lock) ~= token then return 0 end
redis.call('PEXPIRE', entries, lock_ms, 'GT')
return redis.call('PEXPIRE', lock, lock_ms)
