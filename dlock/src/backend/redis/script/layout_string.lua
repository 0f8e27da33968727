-- The default layout: an exclusive hold is a string, as with clients that use SET NX PX.

local layout = { type = 'string' }

function layout.draw_fences(lock)
  return draw_fences(lock.stem .. 'fence')
end

function layout.read(name)
  return call('GET', name)
end

function layout.write(name, value, millis)
  call('SET', name, value, 'PX', millis)
end

function layout.mark(name, state)
  call('SETRANGE', name, ID_LENGTH - 1, state)
end

-- Other clients of this layout poll, so there is nobody to tell.
function layout.announce_release()
  return false
end

function layout.raise_fence(stem, fence)
  local name = stem .. 'fence'
  if (tonumber(call('MGET', name)[1] or '') or 0) >= fence then return end
  values[2] = digits(fence)
  call('SET', name, values[2])
end

