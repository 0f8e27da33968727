-- The commonest call of a service: plain releases, at most one plain acquire, and nobody in the way.
-- Such calls come one by one and find the processor's caches cold, so every command and line counts.
-- Unless it can finish all steps, it changes no lock and leaves them to the rest of the script.

if ARGV[1] ~= '' then
  local KEYS, ARGV, call = KEYS, ARGV, redis.call
  local values, last_release = call('MGET', unpack(KEYS)), ARGV[3] + 2
  local can_finish, reply = values[1] == ARGV[4], 0
  for index = 3, last_release do
    can_finish = can_finish and values[index] and string.find(values[index], ARGV[index + 4], 1, true) == 1
  end

  local lock = KEYS[last_release + 1]
  local ledger = ARGV[1] == 'ledger' and KEYS[1] .. ':holds'
  if can_finish and ledger then
    can_finish = call('HGET', ledger, '') == '1' and not (lock and call('HGET', ledger, lock))
  end
  if can_finish and lock then
    local time, counter = redis.pcall('TIME'), tonumber(values[2])
    can_finish = false
    if time[2] and counter and not values[last_release + 1] then
      -- As in `fences.lua`. A fence has 16 digits, unless '%d' has only 32 bits here.
      local micros = time[1] * 1000000 + time[2]
      local fence = counter < micros and micros or counter + 1
      local top = fence < micros + 489 and fence + 511 or micros + 1000
      local hold = string.format('%s%d:%d:', ARGV[last_release + 5], fence, micros / 1000)
      if fence <= top and #hold == 70 then
        call('SET', KEYS[2], string.format('%d', top))
        hold = hold .. ARGV[#ARGV]
        can_finish = call('SET', lock, hold, 'NX', 'PX', ARGV[#ARGV - 1])
        if can_finish and ledger then
          call('HSET', ledger, lock, string.format('%d', micros / 1000 + ARGV[#ARGV - 1]), '\255' .. lock, hold)
        end
        reply = fence == micros and fence or { fence, top - fence, micros / 1000 }
      end
    end
  end

  if can_finish then
    if last_release > 2 then call('DEL', unpack(KEYS, 3, last_release)) end
    for index = 3, ledger and last_release or 0 do call('HDEL', ledger, KEYS[index], '\255' .. KEYS[index]) end
    return reply
  end
end

