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

function layout.draw_fences(_, name)
  local top = call('INCRBY', beside('redisson_lock_token', name), 1 + SPARES)
  assert(top > SPARES and top < 2 ^ 53, 'the fence counter is out of range')
  return new_range(top - SPARES, SPARES)
end

