-- Fences follow the server's clock in microseconds, and a counter keeps them rising if it stalls.
-- The counter leads the clock by at most LEAD, so a wiped server can start again beyond it.

local LEAD, SPARES, PROPOSED_SPARES = 1000, 511, 63
-- For each counter, what this call has drawn from it: { fence, spares, '<fence>:<granted at>:' }.
local ranges = {}

-- One range serves every grant that uses the counter `name`.
local function draw_fences(name)
  if ranges[name] then return ranges[name] end
  local counter = tonumber(clustered and call('MGET', name)[1] or values[2] or '')
  if not (counter and counter >= 0 and counter < 2 ^ 53 - LEAD) then counter = micros + LEAD end
  local fence, spares = counter - counter % 1 + 1, SPARES
  if find(settings, 'P', 1, true) then
    -- Redlock's servers should draw the same fence, which their own clocks would not give them.
    local proposal = match(settings, ' %d+ (%d+) ') + 0
    if proposal > counter and proposal <= micros + LEAD then fence = proposal end
    spares = PROPOSED_SPARES
  elseif fence < micros then
    fence = micros
  end
  if fence + spares > micros + LEAD then spares = math.max(0, micros + LEAD - fence) end
  call('SET', name, digits(fence + spares))
  local range = { fence, spares, digits(fence) .. ':' .. digits(now) .. ':' }
  ranges[name] = range
  return range
end

