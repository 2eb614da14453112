-- Offers items.
--
--   request.action  "repeat" for offers that a rollback has undone, which no bound refuses
--   request.amount  how many entries the other partitions have
--   ARGV[2...]      for each item: its name, an unused token, whether it is forced, its priority,
--                   its delay in ms, and its body
--   reply           a letter for each item, and the number of unfinished entries. The letters are
--                   N for new, B for an entry that was there, O for old, and S for refused
local entry = require('entry')
local partition = require('partition')
local entries = require('entries')

local request = partition.request
local MORE_DROPPED = 128 -- how fast a queue shrinks to a bound that was lowered
local size -- the partition's unfinished entries

local function has_room()
  return partition.is_hottest or request.action == 'repeat' or
    size + request.amount < request.max_waiting
end

local function is_resting(e)
  return e.state == entry.GIVEN_UP and partition.is_hottest and
    partition.now < e.time + entries.REST
end

local function offer(name, argument)
  local forced, priority, delay_ms, at = struct.unpack('>Bi4d', argument, 25)
  local body, e = string.sub(argument, at), entries.get(name)
  if e and e.state == entry.UNRECORDED and forced == 0 then
    return 'O'
  elseif e and (e.state < entry.GIVEN_UP or is_resting(e) and forced == 0) then
    entry.add_sighting(e, body, partition.now)
    e.forced, e.priority = math.max(e.forced, forced), math.max(e.priority, priority)
    entries.put(name, e)
    return 'B'
  elseif not has_room() then
    return 'S'
  end
  local now = partition.stamp()
  e = entry.new(body, now)
  e.forced, e.priority = forced, priority
  if delay_ms > 0 then
    entry.make_due(e, now + 1000 * delay_ms, now)
  end
  entries.put(name, e)
  size = size + 1
  return 'N'
end

-- A partition may keep its even share of the bound, and more if the others leave room.
local function drop_coldest()
  local share =
    math.floor((request.max_waiting + request.partitions - 1 - request.number) / request.partitions)
  local excess = size - math.max(share, request.max_waiting - request.amount)
  if excess <= 0 then
    return
  end
  local members =
    partition.call('ZREVRANGE', partition.WAITING, 1, math.min(excess, #ARGV + MORE_DROPPED))
  if #members > 0 then
    partition.call('ZREM', partition.WAITING, unpack(members))
    partition.call('HDEL', partition.ENTRIES, unpack(entries.names_of(members)))
    partition.state.dropped, size = partition.state.dropped + #members, size - #members
  end
end

return partition.write(true, function(reply)
  local names, letters = entries.names_in_arguments(), {}
  local counts = {N = 0, B = 0, O = 0, S = 0}
  size = entries.count_unfinished()
  entries.load(names)
  for i = 1, #names do
    local letter = offer(names[i], ARGV[i + 1])
    letters[i], counts[letter] = letter, counts[letter] + 1
  end
  entries.flush()
  if partition.is_hottest then
    drop_coldest()
  end
  local state, accepted = partition.state, counts.N + counts.B
  state.offered, state.refused = state.offered + accepted, state.refused + counts.S
  reply[2], reply[3] = table.concat(letters), size
  return reply[2], accepted
end, function(reply, letters)
  reply[2], reply[3] = letters, entries.count_unfinished()
end)
