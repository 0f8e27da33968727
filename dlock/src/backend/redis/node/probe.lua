-- Tries what the main script relies on. It leaves nothing, and a server that refuses writes for now passes.
-- Returns a verdict, and 1 if MSETEX works too.
local try, has_msetex = redis.pcall, false
if try('HSET', KEYS[1], 'field', '') == 1 then
  local set = try('SET', KEYS[1], '', 'NX', 'PX', 1000)
  has_msetex = try('MSETEX', 1, KEYS[1], '', 'NX', 'PX', 1000) == 0
  try('DEL', KEYS[1])
  if set and set.ok then return { 'overwrites', 0 } end
end
local reached, kind = pcall(redis.call, 'TYPE', ARGV[1])
return { reached and kind.ok and 'any' or 'declared', has_msetex and 1 or 0 }
