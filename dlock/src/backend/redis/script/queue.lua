-- Who waits for a lock: a string with one line for each place, in order. It only makes waiting fair
-- and quick, so a queue that cannot be reached, as in a slot that is moving, counts as empty.

local LISTENING, POLLING, CALLED = 'l', 'p', 'c'
-- A place outlives its owner's last request by between these two.
local LIFETIME, LEAST_LIFETIME = 8000, 5000
-- How long a waiter has to claim the lock once it is called.
local CLAIM_TIME = 500
-- The place that lets another library's waiters go first, and how long it lasts.
local OTHERS, OTHERS_TIME = '0', 20

local own_state = find(settings, 'L', 1, true) and LISTENING or POLLING
local importing = find(settings, 'I', 1, true)

local function queue_name(lock)
  return lock.stem .. 'queue:' .. lock.name
end

local function queue_of(lock)
  if lock.queue then return lock.queue end
  local queue = {}
  local text = not importing and try('MGET', queue_name(lock))[1] or ''
  for owner, mode, ticket, expiry, state in string.gmatch(text, '(%x+) (%w+) (%d+) (%d+) (%a)\n') do
    expiry = tonumber(expiry)
    if expiry > now then
      queue[#queue + 1] = { owner = owner, mode = mode, ticket = ticket, expiry = expiry, state = state }
    end
  end
  lock.queue = queue
  return queue
end

local function save_queue(lock)
  local lines, latest = {}, now
  for index, place in ipairs(lock.queue) do
    lines[index] = format('%s %s %s %.0f %s\n', place.owner, place.mode, place.ticket, place.expiry, place.state)
    latest = math.max(latest, place.expiry)
  end
  if lines[1] then
    call('SET', queue_name(lock), table.concat(lines), 'PX', math.min(latest - now, LIFETIME))
  else
    call('DEL', queue_name(lock))
  end
end

-- Where an owner stands, and its place; or else where it would join. Tickets are zero except on
-- Redlock, where they give every server the same order.
local function find_place(lock, owner, ticket)
  local queue = queue_of(lock)
  for position, place in ipairs(queue) do
    if place.owner == owner then return position, place end
  end
  local position = #queue + 1
  ticket = tonumber(ticket)
  while ticket > 0 and position > 1 and tonumber(queue[position - 1].ticket) > ticket do
    position = position - 1
  end
  return position
end

local function keep_place(lock, owner, run)
  local position, place = find_place(lock, owner, run.ticket)
  if not place then
    place = { owner = owner, mode = run.mode, ticket = run.ticket }
    table.insert(lock.queue, position, place)
  end
  if place.state ~= own_state or place.expiry < now + LEAST_LIFETIME then
    place.state, place.expiry, lock.queue_changed = own_state, now + LIFETIME, true
  end
  return place
end

local function leave_queue(lock, owner)
  local position, place = find_place(lock, owner, 0)
  if place then
    table.remove(lock.queue, position)
    lock.queue_changed = true
  end
end

local function is_turn_of(lock, mode, position)
  if not has_room(lock, mode, position - 1) then return false end
  for ahead = 1, position - 1 do
    if lock.queue[ahead].mode ~= mode then return false end
  end
  return true
end

-- Returns how many connections heard it, or an error.
local function tell(owner, message)
  return try('PUBLISH', STEM .. 'client:' .. sub(owner, 1, 16), message)
end

-- For when the key will be free sooner than its waiters were told, or has a value for them.
local function wake_all(lock)
  for _, place in ipairs(queue_of(lock)) do tell(place.owner, 'w' .. lock.name) end
end

local function let_others_go_first(lock)
  local queue = queue_of(lock)
  if queue[1] then tell(queue[1].owner, 'w' .. lock.name) end
  table.insert(queue, 1, { owner = OTHERS, mode = 'x', ticket = '0', expiry = now + OTHERS_TIME, state = CALLED })
  lock.queue_changed = true
end

-- Calls the waiters whose turn it is, and says whether there were any. One that claimed to be
-- listening and is not has died, and loses its place.
local function call_waiters(lock)
  local queue, position, called = lock.queue, 1, false
  while queue[position] and queue[position].mode == queue[1].mode
    and has_room(lock, queue[1].mode, position - 1) do
    local place = queue[position]
    if place.state == CALLED or place.has_yielded then
      position = position + 1
    elseif tell(place.owner, 'w' .. lock.name) == 0 and place.state == LISTENING then
      table.remove(queue, position)
      lock.queue_changed = true
    else
      place.state, place.expiry = CALLED, now + CLAIM_TIME
      position, called, lock.queue_changed = position + 1, true, true
    end
  end
  return called
end

-- After a lock's last step: keeps newcomers from taking the shortcut past its waiters.
local function serve_queue(lock)
  local queue = queue_of(lock)
  local called = call_waiters(lock)
  local first = queue[1]
  if lock.queue_changed and not importing then save_queue(lock) end
  if called and lock.count == 0 then
    layout.write(lock.name, RESERVED, CLAIM_TIME)
  elseif lock.count == 0 and not lock.reserved and first and first.state == CALLED and first.owner ~= OTHERS then
    -- Another reader has come and gone since this one was called.
    layout.write(lock.name, RESERVED, first.expiry - now)
  elseif lock.reserved and not queue[1] then
    vacate(lock)
  elseif queue[1] and lock.value and state_of(lock.value) == HELD then
    layout.mark(lock.name, AWAITED)
  end
end

