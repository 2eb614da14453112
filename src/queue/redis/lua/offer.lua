-- Offers items.
--
--   request.action  "repeat" for offers that a rollback has undone, which no bound refuses
--   request.amount  how many entries the other partitions have
--   ARGV[2...]      for each item: its name, an unused token, its flags, its priority, its delay
--                   in ms, and its body. The flags are 1 if it is forced, and 2 if an entry that
--                   is there must stay as it is
--   reply           a letter for each item, and the number of unfinished entries. The letters are
--                   N for new, B for an entry that was there, O for old, and S for refused
local format = require('format')
local partition = require('partition')

local call, request = partition.call, partition.request

-- Far from the bound of a single partition, a count that includes the given-up entries will do.
local function count_unfinished(coming)
  local most = request.partitions == 1 and call('HLEN', partition.ENTRIES) - 1
  return most and most + coming + request.amount <= request.max_waiting and most or
    require('index').count_unfinished()
end

-- Most items are simply new, and those are written together.
return partition.write(true, function(reply)
  local state, is_hottest = partition.state, partition.is_hottest
  local names = partition.names_in_arguments()
  local size = count_unfinished(#names)
  local bound = (is_hottest or request.action == 'repeat') and 2 ^ 53 or request.max_waiting
  local found = call('HMGET', partition.ENTRIES, unpack(names))
  local unrecorded = state.quiet_until == 0 and call('HMGET', partition.UNRECORDED, unpack(names))
  local letters, made, values, members, count, accepted = {}, {}, {}, {}, 0, 0
  local entries, rank, rank_text
  for i = 1, #names do
    local name, letter, has_room = names[i], 'S', size + request.amount < bound
    local flags, priority, delay_ms, at = struct.unpack('>Bi4d', ARGV[i + 1], 25)
    local forced, body = flags % 2, string.sub(ARGV[i + 1], at)
    local stored = found[i] or made[name] or unrecorded and unrecorded[i]
    if flags >= 2 and (found[i] or made[name] or entries and entries.get(name)) then
      letter = 'B'
    elseif stored or delay_ms > 0 or entries and entries.get(name) then
      entries = require('entries')
      letter = require('offer_known')(name, stored, body, forced, priority, delay_ms, has_room)
    elseif has_room then
      local now = partition.stamp()
      local bytes = format.new_entry(body, now, forced, priority)
      local own_rank = format.rank(is_hottest, priority, now, 1)
      if own_rank ~= rank then -- most entries of a batch share a rank, which is slow to print
        rank, rank_text = own_rank, own_rank == 0 and '0' or string.format('%d', own_rank)
      end
      letter, made[name], count = 'N', bytes, count + 2
      values[count - 1], values[count] = name, bytes
      members[count - 1], members[count] = rank_text, struct.pack('>dc16', now, name)
      state.has_forced = forced == 1 and 1 or state.has_forced
    end
    letters[i] = letter
    if letter == 'S' then
      state.refused = state.refused + 1
    elseif letter ~= 'O' then
      accepted, size = accepted + 1, letter == 'N' and size + 1 or size
    end
  end
  if count > 0 then
    call('HSET', partition.ENTRIES, unpack(values))
    call('ZADD', partition.WAITING, unpack(members))
  end
  if entries then
    entries.flush()
  end
  if is_hottest and size + request.amount > request.max_waiting then
    size = require('drop')(size)
  end
  state.offered = state.offered + accepted
  reply[2], reply[3] = table.concat(letters), size
  return reply[2], accepted
end, function(reply, letters)
  reply[2], reply[3] = letters, count_unfinished(0)
end)
