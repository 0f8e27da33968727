-- The marker is '<written at, in microseconds> <revocations> <k or e> <database> <run id> <promotion>'.
-- If it is missing or was written elsewhere, the server may have forgotten a holder: a new one is written,
-- and nothing is granted until that is one grace period old. 'e' says that the server may evict, so that
-- holds are also recorded in the ledger. The ledger's field '' shows that it has not been evicted itself.

local marker = expected ~= '-' and expected
local ledger = find(settings, 'E', 1, true) and MARKER .. ':holds'
local grace_left, marker_error, should_sweep = 0, nil, nil

if marker and (values[1] ~= marker or ledger and try('HGET', ledger, '') ~= '1') then
  local function info(section)
    local text = try('INFO', section)
    return type(text) == 'string' and text or ''
  end

  local function may_evict()
    local memory = info('memory')
    if memory == '' then return not find(settings, 'K', 1, true) end
    return not (find(memory, '\nmaxmemory:0\r', 1, true) or find(memory, '\nmaxmemory_policy:noeviction', 1, true))
  end

  local function verify()
    ledger = nil
    local grace, database, run_id = match(settings, ' (%d+) %d+ (%d+) (%x*)$')
    run_id = match(info('server'), '\nrun_id:(%x+)') or run_id
    -- A process that was a replica for a while keeps its run id, but has a new one of these.
    local promotion = match(info('replication'), '\nmaster_replid2:(0*[1-9a-f]%x*)')
    local has_ledger = call('HGET', MARKER .. ':holds', '') == '1'
    local evicts = has_ledger or may_evict()
    ledger = evicts and MARKER .. ':holds'

    marker = values[1] or ''
    local since, kind, its_database, its_run_id, its_promotion = match(marker, '^(%d+) %d+ (%a) (%d+) (%x*) (%x*)$')
    -- With no run id, the only sign of a restart is that the server had lost this script.
    local is_same_process = run_id == its_run_id
    if run_id == '' then is_same_process = not find(settings, 'N', 1, true) end
    local is_valid = since and since + 0 < micros + 1000 and its_database == database and is_same_process
      and (not promotion or promotion == its_promotion)
      and kind == (evicts and 'e' or 'k') and has_ledger == evicts
      and not find(settings, 'J', 1, true)
    if not is_valid then
      since = digits(micros)
      marker = table.concat({ since, 0, evicts and 'e' or 'k', database, run_id, promotion or '' }, ' ')
      call('SET', MARKER, marker)
      if evicts then call('HSET', ledger, '', '1') end
    end
    grace_left = math.max(0, math.ceil((since - micros) / 1000 + grace))
  end

  read_clock()
  local succeeded, problem = pcall(verify)
  if not succeeded then marker, marker_error = nil, problem end
  reply[4], reply[5] = 0, { marker or '', grace_left }
  should_sweep = marker
end

