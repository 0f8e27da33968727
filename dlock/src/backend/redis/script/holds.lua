-- Who holds a lock. All of it is in the lock's own key, so it expires and migrates as one.
--
-- An exclusive hold is 'dlock:<owner><state><details>'. Readers and permits are a hash from
-- 'dlock:<owner><state>' to '<expiry>:<details>', with '<mode>:<soonest>:<latest>' under GROUP.
-- Anything else is another client's hold. A mode is 'x', 's', or a number of permits.

local HELD, AWAITED, KEPT = '=', '+', '-'
local RESERVED, GROUP = 'dlock:reserved', 'dlock:group'

local function owner_of(id)
  return sub(id, 7, ID_LENGTH - 1)
end

local function in_state(id, state)
  return sub(id, 1, ID_LENGTH - 1) .. state
end

local function is_hold(value)
  local _, id_length = find(value, '^dlock:%x+[=+-]')
  return id_length == ID_LENGTH
end

local function vacate(lock)
  call('DEL', lock.name)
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
  call('HSET', lock.name, GROUP, group_summary(lock))
end

local function load_lock(name, stem)
  local lock = { name = name, stem = stem, count = 0 }
  local kind = call('TYPE', name).ok
  if kind == 'none' then return lock end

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

-- Writes a new hold, or writes one again.
local function put_hold(lock, mode, id, details, millis)
  if mode == 'x' then
    layout.write(lock.name, id .. details, millis)
    lock.mode, lock.count, lock.value, lock.reserved = mode, 1, id .. details, nil
    return
  end
  if lock.reserved then vacate(lock) end
  local expiry = now + millis
  local member = format('%.0f:', expiry) .. details
  if lock.latest and lock.soonest <= expiry and expiry <= lock.latest then
    lock.count = lock.count + call('HSET', lock.name, id, member)
    return
  end
  -- The summary of a new group is no member.
  local count = lock.latest and lock.count or -1
  lock.mode = mode
  lock.soonest = math.min(lock.soonest or expiry, expiry)
  lock.latest = math.max(lock.latest or expiry, expiry)
  lock.count = count + call('HSET', lock.name, id, member, GROUP, group_summary(lock))
  if lock.latest == expiry then call('PEXPIRE', lock.name, millis) end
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

-- Whether a hold in this mode fits beside the holders and `ahead` more of its kind.
local function has_room(lock, mode, ahead)
  local room = mode == 'x' and 1 or tonumber(mode) or math.huge
  return lock.count + ahead < room and (lock.count == 0 or lock.mode == mode)
end

