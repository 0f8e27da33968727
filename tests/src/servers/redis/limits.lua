-- Gives the script that follows a `redis` with the limits that the line above turns on.
local redis = (function(real)
  local declared = {}
  for _, key in ipairs(KEYS) do declared[key] = true end

  local function limited(name, ...)
    local words = { ... }
    if name == 'TIME' or name == 'INFO' then
      if no_time then return { err = 'ERR This Redis command is not allowed from script' } end
    elseif declared_keys and name ~= 'PUBLISH' then
      local has_many = name == 'MGET' or name == 'DEL' or name == 'MSETNX'
      for index = 1, has_many and #words or 1, name == 'MSETNX' and 2 or 1 do
        if not declared[words[index]] then return { err = 'ERR script tried accessing undeclared key' } end
      end
    end
    if set_nx_overwrites and name == 'SET' and real.call('TYPE', words[1]).ok ~= 'string' then
      real.call('DEL', words[1])
    end
    local reply = real.pcall(name, ...)
    if hides_memory and name == 'INFO' then reply = string.gsub(reply, 'maxmemory', 'xxxxxxxxx') end
    return reply
  end

  local function call(...)
    local reply = limited(...)
    if type(reply) == 'table' and reply.err then error(reply.err, 0) end
    return reply
  end
  return { call = call, pcall = limited }
end)(redis)
