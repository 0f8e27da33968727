-- Tries what the main script relies on. It leaves nothing, and a server that refuses writes for now passes.
local try = redis.pcall
if try('HSET', KEYS[1], 'field', '') == 1 then
  local set = try('SET', KEYS[1], '', 'NX', 'PX', 1000)
  try('DEL', KEYS[1])
  if set and set.ok then return 'overwrites' end
end
local reached, kind = pcall(redis.call, 'TYPE', ARGV[1])
return reached and kind.ok and 'any' or 'declared'
