-- The short way for exclusive locks that nobody else wants: one command for each acquire or renewal,
-- and two for all releases together. A waiter changes the last byte of the holder's id, so its lock
-- does not match here. Steps that are not finished go in `run.left`, for the rest of the script.

do
  local ARGV, finished = ARGV, true

  local function leave(run, step)
    run.left[step], finished = true, false
  end

  local function names_still_held(run)
    local held, length, before = {}, 0, run.first - 1
    local values = not clustered and try('MGET', unpack(names, run.first, run.last))
    for step = run.first, run.last do
      local value
      if values then value = values[step - before] else value = try('MGET', names[step])[1] end
      if value and find(value, ARGV[IDS + step], 1, true) == 1 then
        length = length + 1
        held[length] = names[step]
      else
        leave(run, step)
      end
    end
    return held
  end

  local function release(run)
    local held = names_still_held(run)
    if clustered then
      for index = 1, #held do call('DEL', held[index]) end
    elseif held[1] then
      call('DEL', unpack(held))
    end
  end

  local function renew(run)
    local held = names_still_held(run)
    if run.millis == '0' then return end
    for index = 1, #held do call('PEXPIRE', held[index], run.millis) end
  end

  local function acquire(run)
    local millis, value, drawn, range = run.millis, run.value, false, nil
    for step = run.first, run.last do
      if clustered or not drawn then drawn, range = pcall(draw_fences, stem_of(step)) end
      local set = drawn
        and try('SET', names[step], ARGV[IDS + step] .. range.details .. value, 'NX', 'PX', millis)
      if not (set and set.ok) then
        leave(run, step)
      elseif clustered or reply[1] == 0 then
        report_grant(step, range)
      end
    end
  end

  for _, run in ipairs(runs) do
    local action = run.action
    local shortcut = run.mode == 'x' and (
      (action == 'wait' or action == 'try') and acquire
      or action == 'release' and run.millis == '0' and release
      or action == 'renew' and renew
    )
    if shortcut then
      run.left = {}
      shortcut(run)
    else
      finished = false
    end
  end
  if finished then return reply end
end

