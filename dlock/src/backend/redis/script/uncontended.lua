-- The shortcut for exclusive locks that nobody else wants. A waiter changes the last byte of the holder's
-- id, so its lock does not match here. Steps that are not finished go in `left`, for the rest of the script.

-- Takes all of these steps' locks or none, which costs less for each than a SET with its options.
local function take_together(first, last, details, millis)
  local holds, length = {}, 0
  for step = first, last do
    length = length + 2
    holds[length - 1], holds[length] = names[LOCKS + step], ARGV[IDS + step] .. details
  end
  if find(settings, 'M', 1, true) then
    holds[length + 1], holds[length + 2], holds[length + 3] = 'NX', 'PX', millis
    return try('MSETEX', last - first + 1, unpack(holds)) == 1
  end
  -- A lock is never written unless it can then be given its expiry, which is tried on a name that no key has.
  local expiry = digits(now + millis)
  if try('PEXPIREAT', names[2] .. ':none', expiry) ~= 0 or try('MSETNX', unpack(holds)) ~= 1 then return false end
  for step = first, last do call('PEXPIREAT', names[LOCKS + step], expiry) end
  return true
end

left = {}
do
  local first = 1
  for run = first_run, #ARGV, RUN_LENGTH do
    local last, shortcut, millis = ARGV[run] + 0, sub(ARGV[run + 1], 1, 1), ARGV[run + 2]

    if (shortcut == 'a' or shortcut == 'o') and grace_left == 0 and not marker_error then
      read_clock()
      local text, drawn, range = ARGV[run + 3], false, nil
      if not clustered then drawn, range = pcall(draw_fences, names[2]) end
      -- The key of a `once` often has a kept value. Drawing fences was a write, so WAIT vouches for it.
      local kept = {}
      if shortcut == 'o' and drawn then
        local stored, length = call('MGET', unpack(names, LOCKS + first, LOCKS + last)), #reply
        for step = first, last do
          local hold = stored[step - first + 1]
          if hold and sub(hold, ID_LENGTH, ID_LENGTH) == '*' and find(hold, '^dlock:') then
            kept[step], length = true, length + 2
            reply[length - 1], reply[length] = step, reply_room > 0 and hold or { 'full' }
            reply_room = reply_room - #hold
          end
        end
      end
      if drawn and last - first >= 8 and not ledger and not next(kept)
        and take_together(first, last, range[3] .. text, millis) then
        reply[1], reply[2], first = range[1], range[2], last + 1
      end
      for step = first, last do
        if clustered then drawn, range = pcall(draw_fences, ARGV[IDS + count + step] .. 'fence') end
        local name = names[LOCKS + step]
        local may_take = drawn and not kept[step] and not (ledger and call('HGET', ledger, name))
        local hold = may_take and ARGV[IDS + step] .. range[3] .. text
        local set = hold and try('SET', name, hold, 'NX', 'PX', millis)
        if not (set and set.ok) then
          left[step] = not kept[step] or nil
        else
          if ledger then call('HSET', ledger, name, digits(now + millis), '\255' .. name, hold) end
          if reply[1] == 0 then reply[1], reply[2] = range[1], range[2] end
          if reply[1] ~= range[1] or reply[2] ~= range[2] then
            reply[#reply + 1] = step
            reply[#reply + 1] = { 'granted', range[1], range[2] }
          end
        end
      end

    elseif (shortcut == 'd' or shortcut == 'r') and last <= existing then
      local freed, length = {}, 0
      for step = first, last do
        local name, hold = names[LOCKS + step], values[LOCKS + step]
        if not (hold and find(hold, ARGV[IDS + step], 1, true) == 1) then
          left[step] = true
        elseif shortcut == 'd' then
          if ledger then call('HDEL', ledger, name, '\255' .. name) end
          if clustered then call('DEL', name) else length = length + 1 freed[length] = name end
        elseif call('PTTL', name) > millis + 0 then
          left[step] = true
        else
          read_clock()
          call('PEXPIRE', name, millis)
          if ledger then call('HSET', ledger, name, digits(now + millis), '\255' .. name, hold) end
        end
      end
      if length > 0 then call('DEL', unpack(freed)) end

    else
      for step = first, last do left[step] = true end
    end
    first = last + 1
  end
  if count > 0 and not next(left) and not (ledger and should_sweep) then return reply end
end

