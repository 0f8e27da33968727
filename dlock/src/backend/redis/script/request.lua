-- Reads the request. The files of this folder are joined into one script, with this one first.
--
-- KEYS     the name of each step's lock
-- ARGV     '<steps> <flags> <proposed fence>', the stem of auxiliary names, '<pid>:<host>',
--          each step's id, 'dlock:<owner>=',
--          on a cluster, each step's own stem and then its name, since KEYS cannot span slots,
--          one description for each run of steps that differ only in name and id.
-- Returns  a fence, its spares, and then an index and an outcome for each step that did not simply
--          succeed, or was granted another fence.

local call, try = redis.call, redis.pcall
local find, format, match, sub = string.find, string.format, string.match, string.sub

local count, flags, proposal = match(ARGV[1], '^(%d+) (%a*) (%d+)$')
count, proposal = tonumber(count), tonumber(proposal)
local STEM, PROCESS, IDS, ID_LENGTH = ARGV[2], ARGV[3], 3, 39
local clustered = find(flags, 'c', 1, true)

local names, first_run = KEYS, IDS + count + 1
if clustered then
  names, first_run = { unpack(ARGV, IDS + 2 * count + 1, IDS + 3 * count) }, IDS + 3 * count + 1
end

local runs, described = {}, 0
for index = first_run, #ARGV do
  local length, action, mode, millis, fence, ticket, value =
    match(ARGV[index], '^(%d+) (%a+) (%w+) (%d+) (%d+) (%d+)(.*)$')
  local first = described + 1
  described = described + length
  runs[#runs + 1] = {
    first = first, last = described, action = action, mode = mode,
    millis = millis, fence = fence, ticket = ticket, value = value,
  }
end

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local reply, NO = { 0, 0 }, 0

local function report(step, outcome)
  reply[#reply + 1] = step
  reply[#reply + 1] = outcome
end

local function report_grant(step, range)
  if reply[1] == 0 then
    reply[1], reply[2] = range.fence, range.spares
  elseif reply[1] ~= range.fence or reply[2] ~= range.spares then
    report(step, { 'granted', range.fence, range.spares })
  end
end

local function stem_of(step)
  return clustered and ARGV[IDS + count + step] or STEM
end

-- `details` is what a hold records after its id. Lua's own conversion would round the fence.
local function new_range(fence, spares)
  return { fence = fence, spares = spares, details = format('%.0f:%.0f:%s', fence, now, PROCESS) }
end

