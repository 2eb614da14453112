-- Offers items.
--
--   request.action  "repeat" for offers that a rollback has undone, which no bound refuses
--   request.amount  how many entries the other partitions have
--   ARGV[2...]      for each item: its name, an unused token, whether it is forced, its priority,
--                   its delay in ms, and its body
--   reply           a letter for each item, and the number of unfinished entries. The letters are
--                   N for new, B for an entry that was there, O for old, and S for refused
local format = require('format')
local index = require('index')
local partition = require('partition')

local request = partition.request
local MORE_DROPPED = 128 -- how fast a queue shrinks to a bound that was lowered
local size -- the partition's unfinished entries

local function has_room()
  return partition.is_hottest or request.action == 'repeat' or
    size + request.amount < request.max_waiting
end

-- Offers an item that may have an entry, whose bytes are then `stored`, or that is to be delayed.
local function offer_with_care(name, stored, body, forced, priority, delay_ms)
  local entry, entries = require('entry'), require('entries')
  local e = entries.get(name) or stored and entries.found(name, entry.decode(stored))
  local is_resting = e and e.state == entry.GIVEN_UP and partition.is_hottest and forced == 0 and
    partition.now < e.time + entries.REST
  if e and e.state == entry.UNRECORDED and forced == 0 then
    return 'O'
  elseif e and (e.state < entry.GIVEN_UP or is_resting) then
    entry.add_sighting(e, body, partition.now)
    e.forced, e.priority = math.max(e.forced, forced), math.max(e.priority, priority)
    if forced == 1 and e.state == entry.RUNNING then
      e.again, e.heard = true, partition.now + 1000 * delay_ms
    end
    entries.put(name, e)
    return 'B'
  elseif not has_room() then
    return 'S'
  end
  local now = partition.stamp()
  e = entry.decode(format.new_entry(body, now, forced, priority))
  entry.make_due(e, now + 1000 * delay_ms, now)
  entries.put(name, e)
  size = size + 1
  return 'N'
end

-- Returns a letter for each item. Most are simply new, and those are written together.
local function offer_all(names)
  local found = partition.call('HMGET', partition.ENTRIES, unpack(names))
  local unrecorded = index.has_unrecorded() and
    partition.call('HMGET', partition.UNRECORDED, unpack(names)) or {}
  local letters, made, values, members, count, needs_flush = {}, {}, {}, {}, 0, false
  local state, rank, rank_text = partition.state, nil, nil
  for i = 1, #names do
    local name = names[i]
    local forced, priority, delay_ms, at = struct.unpack('>Bi4d', ARGV[i + 1], 25)
    local body, stored = string.sub(ARGV[i + 1], at), found[i] or unrecorded[i] or made[name]
    if stored or delay_ms > 0 or needs_flush and require('entries').get(name) then
      letters[i] = offer_with_care(name, stored, body, forced, priority, delay_ms)
      needs_flush = true
    elseif has_room() then
      local now = partition.stamp()
      local own_rank = format.rank(partition.is_hottest, priority, now, 1)
      if own_rank ~= rank then -- most entries of a batch share a rank, which is slow to print
        rank, rank_text = own_rank, string.format('%d', own_rank)
      end
      made[name], letters[i] = format.new_entry(body, now, forced, priority), 'N'
      count, size = count + 2, size + 1
      state.has_forced = forced == 1 and 1 or state.has_forced
      values[count - 1], values[count] = name, made[name]
      members[count - 1], members[count] = rank_text, struct.pack('>dc16', now, name)
    else
      letters[i] = 'S'
    end
  end
  if count > 0 then
    partition.call('HSET', partition.ENTRIES, unpack(values))
    partition.call('ZADD', partition.WAITING, unpack(members))
  end
  if needs_flush then
    require('entries').flush()
  end
  return table.concat(letters)
end

local function drop(key, members, names)
  if #members > 0 then
    partition.call('ZREM', key, unpack(members))
    partition.call('HDEL', partition.ENTRIES, unpack(names))
    partition.state.dropped, size = partition.state.dropped + #members, size - #members
  end
end

-- A partition may keep its even share of the bound, and more if the others leave room. Delayed
-- entries may fill only half of that, or they would leave no room for what can be taken now.
local function drop_coldest()
  local share =
    math.floor((request.max_waiting + request.partitions - 1 - request.number) / request.partitions)
  local bound = math.max(share, request.max_waiting - request.amount)
  local excess = math.min(size - bound, #ARGV + MORE_DROPPED)
  if excess <= 0 then
    return
  end
  local delayed =
    math.min(excess, index.count(format.DELAYED, format.DELAYED) - math.ceil(bound / 2))
  if delayed > 0 then
    local names = partition.call('ZREVRANGEBYSCORE', partition.TIMED, format.score(format.DELAYED),
                                 format.score(format.DELAYED, 0), 'LIMIT', 0, delayed)
    drop(partition.TIMED, names, names)
    excess = excess - delayed
  end
  local members = partition.call('ZREVRANGE', partition.WAITING, 1, excess)
  drop(partition.WAITING, members, index.names_of(members))
end

return partition.write(true, function(reply)
  size = index.count_unfinished()
  local letters = offer_all(partition.names_in_arguments())
  if partition.is_hottest then
    drop_coldest()
  end
  local _, refused = string.gsub(letters, 'S', '')
  local _, accepted = string.gsub(letters, '[NB]', '')
  local state = partition.state
  state.offered, state.refused = state.offered + accepted, state.refused + refused
  reply[2], reply[3] = letters, size
  return letters, accepted
end, function(reply, letters)
  reply[2], reply[3] = letters, index.count_unfinished()
end)
