-- Who holds a lock. All of it is in the lock's own key, so it expires and migrates as one.
--
-- An exclusive hold is 'dlock:<owner><state><details>'. Readers and permits are a hash from
-- 'dlock:<owner><state>' to '<expiry>:<details>', with '<mode>:<soonest>:<latest>' under GROUP.
-- Anything else is another client's hold. A mode is 'x', 's', or a number of permits.

-- The states of a live hold, without waiters and with them.
local HELD, AWAITED = '=', '+'
-- The states that only keep a key taken. No renewal or release matches them.
local MIN_HOLD, DELAY, GRACE, DONE = '-', '~', '!', '*'
local RESERVED, GROUP = 'dlock:reserved', 'dlock:group'

local function owner_of(id)
  return sub(id, 7, ID_LENGTH - 1)
end

local function in_state(id, state)
  return sub(id, 1, ID_LENGTH - 1) .. state
end

local function state_of(id)
  return id and sub(id, ID_LENGTH, ID_LENGTH)
end

local function is_live(id)
  return state_of(id) == HELD or state_of(id) == AWAITED
end

local function is_hold(value)
  local _, id_length = find(value, '^dlock:%x+[=+~!*-]')
  return id_length == ID_LENGTH
end

local function vacate(lock)
  call('DEL', lock.name)
  erase_record(lock.name)
  lock.count, lock.mode, lock.value, lock.foreign, lock.reserved = 0, nil, nil, nil, nil
  lock.soonest, lock.latest = nil, nil
end

local function group_summary(lock)
  return format('%s:%.0f:%.0f', lock.mode, lock.soonest, lock.latest)
end

local function each_member(lock, visit)
  local fields = call('HGETALL', lock.name)
  for index = 1, #fields, 2 do
    if fields[index] ~= GROUP then
      local expiry, details = match(fields[index + 1], '^(%d+):(.*)$')
      visit(fields[index], tonumber(expiry) or lock.latest, details or '')
    end
  end
end

local function drop_expired_members(lock)
  lock.soonest = lock.latest
  each_member(lock, function(id, expiry)
    if expiry <= now then
      lock.count = lock.count - call('HDEL', lock.name, id)
    else
      lock.soonest = math.min(lock.soonest, expiry)
    end
  end)
  if lock.count == 0 then return vacate(lock) end
  -- This has read every member, so a large group does it less often: 5,000 members, every 250 ms at most.
  lock.soonest = math.min(lock.latest, math.max(lock.soonest, now + math.floor(lock.count / 20)))
  write_nothing(lock.name)
  call('HSET', lock.name, GROUP, group_summary(lock))
end

-- Puts back a lock that has been evicted, and says whether it was. The ledger has no copy of readers and
-- permits, so they are revoked.
local function restore(name)
  local hold, millis = read_record(name)
  if not hold then return false end
  write_nothing(name)
  if hold == '' then
    count_revocation()
    hold, millis = 'dlock:' .. string.rep('0', 32) .. GRACE, math.min(millis, GRACE_PERIOD)
    record(name, now + millis, hold)
  end
  layout.write(name, hold, millis)
  return true
end

local function load_lock(name, stem)
  local lock = { name = name, stem = stem, count = 0 }
  local kind = call('TYPE', name).ok
  if kind == 'none' then
    if not restore(name) then return lock end
    kind = layout.type
  end

  local value = kind == layout.type and layout.read(name)
  if value == RESERVED then
    lock.reserved = true
    return lock
  end
  local summary = not value and kind == 'hash' and call('HGET', name, GROUP)
  local mode, soonest, latest = match(summary or '', '^([s%d]%d*):(%d+):(%d+)$')
  lock.count = mode and call('HLEN', name) - 1 or 0
  if lock.count > 0 then
    lock.mode, lock.soonest, lock.latest = mode, tonumber(soonest), tonumber(latest)
    if lock.soonest <= now then drop_expired_members(lock) end
  else
    lock.mode, lock.count = 'x', 1
    if value and is_hold(value) then lock.value = value else lock.foreign = true end
  end
  return lock
end

-- The details of this id's hold, if it has one.
local function details_of(lock, id)
  if lock.value then
    local holder = sub(lock.value, 1, ID_LENGTH)
    return (holder == id or holder == in_state(id, AWAITED)) and sub(lock.value, ID_LENGTH + 1)
  end
  return lock.latest and match(call('HGET', lock.name, id) or '', '^%d+:(.*)$')
end

-- The milliseconds left to an id that has a hold.
local function time_left(lock, id)
  if lock.value then return call('PTTL', lock.name) end
  return match(call('HGET', lock.name, id), '^%d+') - now
end

-- Visits each of dlock's holds with its id, the milliseconds that it has left, and its details.
local function each_hold(lock, visit)
  if lock.latest then
    each_member(lock, function(id, expiry, details) visit(id, math.max(expiry - now, 0), details) end)
  elseif lock.value then
    visit(sub(lock.value, 1, ID_LENGTH), call('PTTL', lock.name), sub(lock.value, ID_LENGTH + 1))
  end
end

-- Writes a new hold, or writes one again.
local function put_hold(lock, mode, id, details, millis)
  if mode == 'x' then
    layout.write(lock.name, id .. details, millis)
    record(lock.name, now + millis, id .. details)
    lock.mode, lock.count, lock.value, lock.reserved = mode, 1, id .. details, nil
    return
  end
  if lock.reserved then vacate(lock) end
  local expiry = now + millis
  local member = format('%.0f:', expiry) .. details
  if lock.latest and lock.soonest <= expiry and expiry <= lock.latest then
    lock.count = lock.count + call('HSET', lock.name, id, member)
    return record(lock.name, lock.latest, '')
  end
  -- The summary of a new group is no member.
  local count = lock.latest and lock.count or -1
  lock.mode = mode
  lock.soonest = math.min(lock.soonest or expiry, expiry)
  lock.latest = math.max(lock.latest or expiry, expiry)
  lock.count = count + call('HSET', lock.name, id, member, GROUP, group_summary(lock))
  record(lock.name, lock.latest, '')
  -- Where there is a ledger, a new group gets no expiry, so that the volatile-* policies cannot evict it.
  if lock.latest == expiry and not (ledger and call('PTTL', lock.name) < 0) then
    call('PEXPIRE', lock.name, millis)
  end
end

-- Says whether the id had a hold.
local function remove_hold(lock, id)
  if lock.latest then
    if call('HDEL', lock.name, id) == 0 then return false end
  elseif not details_of(lock, id) then
    return false
  end
  lock.count = lock.count - 1
  if lock.count == 0 then vacate(lock) end
  return true
end

-- Keeps a hold's place taken for `millis`, in a state that is not live.
local function retire_hold(lock, id, state, details, millis)
  write_nothing(lock.name)
  put_hold(lock, lock.mode, in_state(id, state), details, millis)
  if lock.latest then remove_hold(lock, id) end
end

-- Whether a hold in this mode fits beside the holders and `ahead` more of its kind.
local function has_room(lock, mode, ahead)
  local room = mode == 'x' and 1 or tonumber(mode) or math.huge
  return lock.count + ahead < room and (lock.count == 0 or lock.mode == mode)
end

