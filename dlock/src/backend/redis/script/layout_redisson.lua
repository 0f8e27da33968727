-- Redisson's layout: an exclusive hold is a hash, with a channel and a fence counter of its own.

local layout = { type = 'hash' }
local FIELD, SPARES = 'dlock', 63

local function beside(kind, name)
  return find(name, '{', 1, true) and kind .. ':' .. name or kind .. ':{' .. name .. '}'
end

function layout.read(name)
  return call('HGET', name, FIELD)
end

function layout.write(name, value, millis)
  call('HSET', name, FIELD, value)
  call('PEXPIRE', name, millis)
end

-- Every release in this layout looks at the queue, marked or not.
function layout.mark() end

-- Says whether anyone heard it. On a cluster, Redisson may be listening in either way.
function layout.announce_release(name)
  local channel = beside('redisson_lock__channel', name)
  local plain = tonumber(try('PUBLISH', channel, '0')) or 0
  local sharded = clustered and tonumber(try('SPUBLISH', channel, '0')) or 0
  return plain + sharded > 0
end

-- The counter is brought up to the clock, so that fences keep rising if it is lost.
function layout.draw_fences(lock)
  local counter = beside('redisson_lock_token', lock.name)
  local top = call('INCRBY', counter, 1 + SPARES)
  if top - SPARES < micros then top = call('INCRBY', counter, digits(micros + SPARES - top)) end
  assert(top < 2 ^ 53, 'the fence counter is out of range')
  return { top - SPARES, SPARES, digits(top - SPARES) .. ':' .. digits(now) .. ':' }
end

