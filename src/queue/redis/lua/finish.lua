-- Removes the entries of tasks that are done, if that is all there is to do. Otherwise it changes
-- nothing, and the caller runs change.lua. Doing this twice does no harm, so it needs none of
-- partition.lua, which would take four times as long as the rest.
--
--   ARGV   the entries' names
--   reply  1 if it has removed them, or else 0
local state_key, entries_key, timed_key = KEYS[1], KEYS[2], KEYS[4]

local state = redis.pcall('HGET', state_key, 'state')
local scores = redis.pcall('ZMSCORE', timed_key, unpack(ARGV))
if type(state) ~= 'string' or #state < 16 or scores.err or
  redis.pcall('EXISTS', unpack(KEYS)) ~= #KEYS or redis.pcall('HEXISTS', entries_key, '') ~= 1 then
  return 0
end
for i = 1, #ARGV do
  if not scores[i] then -- the entry is waiting or unrecorded, or is gone
    return 0
  end
end
local has_forced, done = struct.unpack('>dd', state, #state - 15) -- the state ends with these
if has_forced ~= 0 or type(redis.pcall('ZREM', timed_key, unpack(ARGV))) ~= 'number' then
  return 0
end
done = done + redis.call('HDEL', entries_key, unpack(ARGV))
redis.call('HSET', state_key, 'state', string.sub(state, 1, -9) .. struct.pack('>d', done))
return 1
