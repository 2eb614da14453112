-- Starts tasks. First it ends a bounded number of attempts whose leases have run out, and lets as
-- many delayed entries wait.
--
--   request.action  "alone" to take one suspect, "volunteer" if the worker may be asked to make
--                   room for suspects here, "ask" if also for those of other partitions, or
--                   else "take"
--   request.amount  the most tasks
--   ARGV[2]         the first seven bytes of each token, whose last is the task's number from 1,
--                   and how many bytes of entries are enough
--   reply           flags, the number of entries that were given up, the tasks' names as one
--                   string, and then their entries. The flags are 1 if an item is unrecorded, 2 if
--                   a suspect is due, and 4 if the worker is to make room
local format = require('format')
local partition = require('partition')

local call, request = partition.call, partition.request
local READ_AT_ONCE = 32 -- entries, each of which may have half a MiB
local token_start, bytes_left = struct.unpack('>c7I4', ARGV[2])

-- Appends the entries that it starts to the reply, and returns their names as one string.
local function start(reply, names)
  local lease_end = partition.lease_end()
  partition.state.quiet_until = math.min(partition.state.quiet_until, lease_end)
  local score = string.format('%d', format.score(format.RUNNING, lease_end + 999))
  local values, leases, count, found = {}, {}, 0, nil
  while count < #names and bytes_left > 0 do
    if count % READ_AT_ONCE == 0 then
      local last = math.min(count + READ_AT_ONCE, #names)
      found = call('HMGET', partition.ENTRIES, unpack(names, count + 1, last))
    end
    local bytes = found[count % READ_AT_ONCE + 1] or require('upkeep').fail_for_missing_entry()
    count = count + 1
    bytes = format.start_attempt(bytes, token_start, count, lease_end)
    reply[4 + count], bytes_left = bytes, bytes_left - #bytes
    values[2 * count - 1], values[2 * count] = names[count], bytes
    leases[2 * count - 1], leases[2 * count] = score, names[count]
  end
  call('HSET', partition.ENTRIES, unpack(values))
  call('ZADD', partition.TIMED, unpack(leases))
  if request.action ~= 'alone' then
    call('ZREMRANGEBYRANK', partition.WAITING, 0, count - 1)
  end
  return table.concat(names, '', 1, count)
end

-- The caller never got these tasks, so their leases start now. Some may have passed on already.
local function hand_out_again(reply, outcome)
  local entry, entries = require('entry'), require('entries')
  local names = {}
  for at = 3, #outcome, 16 do
    names[#names + 1] = string.sub(outcome, at, at + 15)
  end
  reply[2], reply[3], reply[4] = string.byte(outcome, 1), string.byte(outcome, 2), ''
  entries.load(names)
  for i, name in ipairs(names) do
    local e = entries.get(name)
    if e and e.state == format.RUNNING and e.token == token_start .. string.char(i) then
      e.time = partition.lease_end()
      entries.put(name, e)
      reply[4], reply[#reply + 1] = reply[4] .. name, entry.encode(e)
    end
  end
  entries.flush()
  call('HSET', partition.STATE, 'state', partition.encode_state(partition.state))
end

return partition.write(false, function(reply)
  local state = partition.state
  local given_up_before, flags, suspect, has_changed = state.given_up, 0, nil, false
  if partition.now >= state.quiet_until or request.action == 'ask' then
    flags, suspect, has_changed = require('due')()
  end
  local names = request.action == 'alone' and {suspect} or format.names_of(
    call('ZRANGEBYSCORE', partition.WAITING, '-inf', '(inf', 'LIMIT', 0, request.amount))
  state.asked_at = partition.now
  reply[2], reply[3], reply[4] = flags, state.given_up - given_up_before, ''
  if #names > 0 then
    reply[4] = start(reply, names)
  end
  if #names > 0 or has_changed then
    return string.char(reply[2], reply[3]) .. reply[4]
  end
end, hand_out_again)
