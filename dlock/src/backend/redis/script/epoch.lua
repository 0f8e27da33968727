-- What the rest of the script does with the marker and the ledger.
--
-- The ledger is a hash with no expiry. For each lock it has '<name>' -> '<expiry>', and '\255<name>' -> a copy
-- of its exclusive hold, or '' for readers and permits.

read_clock()
local GRACE_PERIOD = match(settings, ' (%d+) ') + 0

local function report(step, outcome)
  reply[#reply + 1] = step
  reply[#reply + 1] = outcome
end

-- Makes a write that changes nothing. WAIT then vouches for all that this call has read, and a full server,
-- which refuses only a script's first write if it needs memory, lets the script go on.
local has_written
local function write_nothing(name)
  if has_written then return end
  if marker then
    call('PEXPIRE', MARKER, '9000000000')
    call('SET', MARKER, marker)
  else
    local millis = call('PTTL', name)
    if millis > 0 then call('PEXPIRE', name, millis) end
  end
  has_written = true
end

-- Starts a new epoch with no new grace period, so that every holder checks its holds.
local function count_revocation()
  if marker_error then error(marker_error, 0) end
  if not marker then return end
  write_nothing()
  local since, revocations, rest = match(marker, '^(%d+) (%d+) (.*)$')
  marker = since .. ' ' .. digits(revocations + 1) .. ' ' .. rest
  call('SET', MARKER, marker)
  report(0, { marker, grace_left })
end

local function record(name, expiry, hold)
  if ledger then call('HSET', ledger, name, digits(expiry), '\255' .. name, hold) end
end

local function erase_record(name)
  if ledger then call('HDEL', ledger, name, '\255' .. name) end
end

-- The copy of a lock that has not expired, and the milliseconds that it has left.
local function read_record(name)
  local expiry = ledger and tonumber(call('HGET', ledger, name) or '')
  if expiry and expiry > now then return call('HGET', ledger, '\255' .. name) or '', expiry - now end
end

-- Erases expired records as Redis expires keys: by samples, for as long as those find many.
local function sweep_ledger(on_expired_group)
  for _ = 1, 50 do
    local sample, expired = call('HRANDFIELD', ledger, 20), 0
    for _, field in ipairs(sample) do
      local name = match(field, '^\255?(.*)$')
      if name ~= '' and (tonumber(call('HGET', ledger, name) or '') or 0) <= now then
        local is_group = call('HGET', ledger, '\255' .. name) == ''
        erase_record(name)
        if is_group then pcall(on_expired_group, name) end
        expired = expired + 1
      end
    end
    if expired * 4 <= #sample then return end
  end
end

