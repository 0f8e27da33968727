-- The commonest call of a service: plain releases, a few plain acquires on the same terms, and nobody in the way.
-- Such calls come one by one and find the processor's caches cold, so every command and line counts.
-- Unless it can finish all steps, it releases nothing and leaves them all to the rest of the script, to which
-- a lock that it has taken looks like that of a repeated request.

if ARGV[1] ~= '' then
  local KEYS, ARGV, call = KEYS, ARGV, redis.call
  local values, last_release, last = call('MGET', unpack(KEYS)), ARGV[3] + 2, #KEYS
  local can_finish, reply = values[1] == ARGV[4], 0
  for index = 3, last_release do
    can_finish = can_finish and values[index] and string.find(values[index], ARGV[index + 4], 1, true) == 1
  end
  local ledger = ARGV[1] == 'ledger' and KEYS[1] .. ':holds'
  if can_finish and ledger then can_finish = call('HGET', ledger, '') == '1' end
  for index = last_release + 1, last do
    can_finish = can_finish and not values[index] and not (ledger and call('HGET', ledger, KEYS[index]))
  end

  if can_finish and last > last_release then
    local time, counter = redis.pcall('TIME'), tonumber(values[2])
    can_finish = false
    if time[2] and counter then
      -- As in `fences.lua`. A fence has 16 digits, unless '%d' has only 32 bits here.
      local micros = time[1] * 1000000 + time[2]
      local fence = counter < micros and micros or counter + 1
      local top = fence < micros + 489 and fence + 511 or micros + 1000
      local drawn, millis, text = string.format('%d:%d:', fence, micros / 1000), ARGV[#ARGV - 1], ARGV[#ARGV]
      local reserved = string.format('%d', top)
      can_finish = fence <= top and #drawn == 31 and call('SET', KEYS[2], reserved)
      for index = last_release + 1, last do
        local lock, hold = KEYS[index], ARGV[index + 4] .. drawn .. text
        can_finish = can_finish and call('SET', lock, hold, 'NX', 'PX', millis)
        if can_finish and ledger then
          call('HSET', ledger, lock, string.format('%d', micros / 1000 + millis), '\255' .. lock, hold)
        end
      end
      reply = drawn .. reserved
    end
  end

  if can_finish then
    if last_release > 2 then call('DEL', unpack(KEYS, 3, last_release)) end
    for index = 3, ledger and last_release or 0 do call('HDEL', ledger, KEYS[index], '\255' .. KEYS[index]) end
    return reply
  end
end

