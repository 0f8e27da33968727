-- Reads the request. The files of this folder are joined into one script, in the order of `mod.rs`. Lua pays
-- only for the lines that it runs, so a call that returns early costs what a tiny script does.
--
-- KEYS     the marker, the fence counter and each step's lock. A strict server is told the other keys too.
-- ARGV     'lone' if `lone.lua` may try the call, 'ledger' if it must keep that too, or '',
--          the number of steps, and how many of the first are about a hold that exists,
--          the marker that the client expects, '' to have it verified, or '-' to use none,
--          '<flags> <grace> <proposed fence> <database> <run id>', with the flags that `call.rs` lists,
--          the stem of auxiliary names,
--          each step's id, 'dlock:<owner>=',
--          on a cluster, each step's own stem and then what KEYS would hold, since KEYS cannot span slots,
--          for each run of steps that differ only in name and id: its last step,
--          '<shortcut> <action> <mode> <fence> <ticket> <option>', milliseconds, and the text to store.
-- Returns  a fence, its spares, the time, and then an index and an outcome for each step that did not simply
--          succeed, or was granted another fence. An outcome that is a string is a hold with a kept value.
--          Index 0 has the marker, if it was verified.
--          `lone.lua` returns '<fence>:<time>:<last spare>', which costs less than a table, or 0 after releases alone.

local ARGV, call, try = ARGV, redis.call, redis.pcall
local find, format, match, sub = string.find, string.format, string.match, string.sub

local count, existing, expected, settings, STEM = ARGV[2] + 0, ARGV[3] + 0, ARGV[4], ARGV[5], ARGV[6]
-- A step's id is ARGV[IDS + step], and its lock is names[LOCKS + step].
local IDS, LOCKS, ID_LENGTH, RUN_LENGTH = 6, 2, 39, 4
local clustered = find(settings, 'C', 1, true)

-- `values` has what is stored under the first names, where that is a string.
local names, first_run, values = KEYS, IDS + count + 1, nil
if clustered then
  first_run, values = IDS + 3 * count + LOCKS + 1, {}
  names = { unpack(ARGV, IDS + 2 * count + 1, first_run - 1) }
  values[1] = try('MGET', names[1])[1]
  for index = LOCKS + 1, LOCKS + existing do values[index] = try('MGET', names[index])[1] end
else
  values = call('MGET', unpack(names, 1, LOCKS + existing))
end
local MARKER = names[1]

-- The steps that are still to be performed. If this is nil, all are.
local left
local reply = { 0, 0, 0 }
-- The bytes of kept values that the reply may still take. The client asks again for those that do not fit.
local reply_room = 2 ^ 20

local micros, now
local function read_clock()
  if now then return end
  local time = try('TIME')
  if time[2] then
    micros = time[1] * 1000000 + time[2]
  else
    -- Where scripts may not ask the time, it is told by what is left of a key that expires in the far future.
    local name, far = MARKER .. ':clock', '9000000000000'
    if call('PTTL', name) < 0 then call('SET', name, '', 'PXAT', far) end
    micros = (far - call('PTTL', name)) * 1000
  end
  now = (micros - micros % 1000) / 1000
  reply[3] = now
end

-- Lua's own conversion would round a fence, '%.0f' is slow, and '%d' may have only 32 bits.
local function digits(number)
  local low = number % 1e9
  if low == number then return format('%d', low) end
  return format('%d%09d', (number - low) / 1e9, low)
end

