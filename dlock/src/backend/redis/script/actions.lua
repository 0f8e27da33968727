-- What each step does. An action returns nothing when it succeeds, and otherwise its outcome.

local actions, NO = {}, 0

-- A hold as it may be shown: without its kept value.
local function shown(hold)
  return state_of(hold) == DONE and match(hold, '^[^\n]*') or hold
end

local function kept_value(lock)
  if state_of(lock.value) ~= DONE then return NO end
  if reply_room <= 0 then return { 'full' } end
  reply_room = reply_room - #lock.value
  write_nothing(lock.name)
  return lock.value
end

-- When a hold in this mode will fit, if nothing live is in its way, or -1. A large group is not read for it.
local function free_in(lock, mode)
  if lock.count > 16 or (lock.value and is_live(lock.value)) then return -1 end
  local millis, pick, is_known = nil, mode == lock.mode and math.min or math.max, true
  each_hold(lock, function(id, its_millis)
    is_known = is_known and not is_live(id) and state_of(id) ~= DONE
    millis = pick(millis or its_millis, its_millis)
  end)
  return is_known and millis or -1
end

-- How soon the answer could change with no message, or -1; `free_in`; one holder; and whether it is foreign.
local function refusal(lock, mode)
  local first, soon, free, holder = lock.queue[1], nil, -1, shown(lock.value)
  if first and has_room(lock, mode, 0) then
    soon = first.state == CALLED and first.expiry - now or CLAIM_TIME
  else
    soon, free = lock.latest and lock.soonest - now or call('PTTL', lock.name), free_in(lock, mode)
  end
  if lock.latest then
    -- Of any two fields, one is a member.
    local fields = try('HRANDFIELD', lock.name, 2, 'WITHVALUES')
    local index = fields[1] == GROUP and 3 or 1
    holder = fields[index] and fields[index] .. (match(fields[index + 1], '^%d+:(.*)$') or '')
  end
  return { 'busy', soon, free, holder or '', lock.foreign and 1 or 0 }
end

-- The option is 'once', or the owner to replace.
local function acquire(lock, id, run)
  local mode, owner, replaced = run.mode, owner_of(id), #run.option == 32 and run.option
  if run.option == 'once' and state_of(lock.value) == DONE then
    leave_queue(lock, owner)
    return kept_value(lock)
  end
  if mode ~= lock.mode and tonumber(mode) and tonumber(lock.mode) then
    return { 'permits', lock.mode }
  end
  local queue, is_repeat = queue_of(lock), details_of(lock, id)
  for _, place in ipairs(tonumber(mode) and queue or {}) do
    if place.mode ~= mode and tonumber(place.mode) then return { 'permits', place.mode } end
  end
  if run.action == 'try' and queue[1] and queue[1].owner == OTHERS then leave_queue(lock, OTHERS) end
  if replaced then
    local may_replace = mode == 'x' and lock.value and details_of(lock, 'dlock:' .. replaced .. HELD)
    if not (is_repeat or may_replace) then return NO end
  elseif not (is_repeat or is_turn_of(lock, mode, (find_place(lock, owner, run.ticket)))) then
    if run.action ~= 'try' then keep_place(lock, owner, run) end
    return refusal(lock, mode)
  end
  if marker_error then error(marker_error, 0) end
  if grace_left > 0 then
    leave_queue(lock, owner)
    if is_repeat and not replaced then remove_hold(lock, id) end
    return { 'grace', grace_left }
  end

  local range = layout.draw_fences(lock)
  local millis = is_repeat and math.max(run.millis, time_left(lock, id)) or run.millis
  leave_queue(lock, owner)
  if mode == 'x' and queue[1] then id = in_state(id, AWAITED) end
  put_hold(lock, mode, id, range[3] .. run.text, millis)
  if reply[1] == 0 then reply[1], reply[2] = range[1], range[2] end
  if reply[1] ~= range[1] or reply[2] ~= range[2] then return { 'granted', range[1], range[2] } end
end

actions.try, actions.wait, actions.retry, actions.read = acquire, acquire, acquire, kept_value

function actions.renew(lock, id, run)
  local details = details_of(lock, id)
  if not details then return NO end
  write_nothing(lock.name)
  local millis = math.max(run.millis, time_left(lock, id), 1)
  put_hold(lock, lock.mode, lock.value and sub(lock.value, 1, ID_LENGTH) or id, details, millis)
end

-- The option is the state in which the key stays taken, and the text is the value to keep.
function actions.release(lock, id, run)
  leave_queue(lock, owner_of(id))
  if run.millis == '0' then
    if not remove_hold(lock, id) then return NO end
    if layout.announce_release(lock.name) then let_others_go_first(lock) end
    return
  end
  local details = details_of(lock, id)
  if run.option == DONE then
    if sub(lock.value or '', 1, ID_LENGTH) == in_state(id, DONE) then return write_nothing(lock.name) end
    details, should_sweep = details and lock.value and match(details, '^[^\n]*') .. '\n' .. run.text, true
  end
  if not details then return NO end
  retire_hold(lock, id, run.option, details, run.millis)
  wake_all(lock)
end

-- The option is 'all', 'value' or 'dlock:<owner>'. A live hold keeps its place for the run's milliseconds.
function actions.force(lock, _, run)
  local grace, removed, longest, is_revoked = run.millis + 0, 0, 0, false
  if lock.foreign and run.option == 'all' then
    removed = 1
    vacate(lock)
  end
  each_hold(lock, function(id, millis, details)
    local owner, state = owner_of(id), state_of(id)
    if not (run.option == 'all' or run.option == 'dlock:' .. owner or (run.option == 'value' and state == DONE)) then return end
    if state == GRACE and grace > 0 then
      longest = math.max(longest, millis)
      return
    end
    removed, millis = 1, is_live(id) and math.min(grace, math.max(millis, 1)) or 0
    if is_live(id) then
      if not is_revoked then count_revocation() end
      is_revoked = true
      tell(owner, 'l' .. owner .. lock.name)
    end
    if millis > 0 then retire_hold(lock, id, GRACE, details, millis) else remove_hold(lock, id) end
    longest = math.max(longest, millis)
  end)
  if removed == 1 and lock.count == 0 then layout.announce_release(lock.name) end
  if removed == 1 and longest > 0 then wake_all(lock) end
  return { 'forced', removed, longest }
end

function actions.inspect(lock)
  local holds, waiters = {}, 0
  if lock.foreign then holds[1] = { '', call('PTTL', lock.name) } end
  each_hold(lock, function(id, millis, details) holds[#holds + 1] = { shown(id .. details), millis } end)
  for _, place in ipairs(queue_of(lock)) do
    if place.owner ~= OTHERS then waiters = waiters + 1 end
  end
  return { 'state', now, lock.mode or 'x', waiters, holds }
end

-- Redlock: records the fence that a majority settled on, if the owner still has this server's vote.
function actions.stamp(lock, id, run)
  if not details_of(lock, id) then return NO end
  return actions.refill(lock, id, run)
end

-- Redlock: copies a hold that a majority has confirmed to a server that lacks it.
function actions.refill(lock, id, run)
  if not (has_room(lock, run.mode, 0) or details_of(lock, id)) then return NO end
  layout.raise_fence(lock.stem, run.fence + PROPOSED_SPARES)
  leave_queue(lock, owner_of(id))
  put_hold(lock, run.mode, id, run.fence .. ':' .. digits(now) .. ':' .. run.text, run.millis)
end

-- Redlock: gives back a vote that made no majority. The fence tells it from the owner's later votes.
function actions.yield(lock, id, run)
  if match(details_of(lock, id) or '', '^%d+') ~= run.fence then return NO end
  remove_hold(lock, id)
  if run.ticket ~= '0' then keep_place(lock, owner_of(id), run).has_yielded = true end
end

local locks, changed = {}, {}

local function perform(run, step)
  local name = names[LOCKS + step]
  local lock = locks[name] or load_lock(name, clustered and ARGV[IDS + count + step] or STEM)
  locks[name] = lock
  if run.action ~= 'renew' and run.action ~= 'inspect' and run.action ~= 'read' then changed[name] = lock end
  return actions[run.action](lock, ARGV[IDS + step], run)
end

local last = 0
for at = first_run, #ARGV, RUN_LENGTH do
  local first, run = last + 1, { millis = ARGV[at + 2], text = ARGV[at + 3] }
  last = tonumber(ARGV[at])
  run.action, run.mode, run.fence, run.ticket, run.option = match(ARGV[at + 1], '^. (%a+) (%w+) (%d+) (%d+) (.*)$')
  for step = first, last do
    if not left or left[step] then
      local succeeded, outcome = pcall(perform, run, step)
      if not succeeded then
        -- What was read of the lock may no longer be what is stored.
        locks[names[LOCKS + step]], changed[names[LOCKS + step]] = nil, nil
        outcome = { 'error', type(outcome) == 'table' and outcome.err or tostring(outcome) }
      end
      if outcome then report(step, outcome) end
    end
  end
end
for _, lock in pairs(changed) do pcall(serve_queue, lock) end

-- A call with no steps is a confirmation, which must count only where a renewal would.
if count == 0 then
  if marker_error then error(marker_error, 0) end
  if marker then write_nothing() end
end
-- Loading a group drops its expired members.
if ledger and should_sweep then pcall(sweep_ledger, load_lock) end
return reply
