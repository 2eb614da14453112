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
local index = require('index')
local partition = require('partition')

local call, request = partition.call, partition.request
local MOST_MOVED = 128
local HAS_UNRECORDED, HAS_SUSPECTS, MAKE_ROOM = 1, 2, 4
local READ_AT_ONCE = 32 -- entries, each of which may have half a MiB
local token_start, bytes_left = struct.unpack('>c7I4', ARGV[2])

-- Returns whether any entry has moved.
local function move_due_entries()
  local state, now = partition.state, partition.now
  local expired =
    index.due(format.RUNNING, now < state.hold_until and state.hold_from or now, MOST_MOVED)
  if #expired == 0 and #index.due(format.DELAYED, now, 1) == 0 then
    return false
  end
  local entry, entries = require('entry'), require('entries')
  entries.load(expired)
  for _, name in ipairs(expired) do
    local e = entries.expect(name)
    if entry.expire(e, request, now) then
      entries.count_failure(e)
    end
    entries.put(name, e)
  end
  local due = index.due(format.DELAYED, now, MOST_MOVED)
  entries.load(due)
  for _, name in ipairs(due) do
    local e = entries.expect(name)
    e.state = format.WAITING
    entries.put(name, e)
  end
  entries.flush()
  entries.trim_given_up()
  return true
end

-- Returns the names of the entries to start, and flags. Only one worker at a time is asked to make
-- room, and it keeps that role for a lease's time after each suspect that it takes.
local function choose()
  local state, now = partition.state, partition.now
  local suspects = index.due(format.SUSPECT, now + 999, 2)
  local flags = #suspects > 0 and HAS_SUSPECTS or 0
  if request.action == 'alone' then
    local may_have_more = #suspects > 1 or request.partitions > 1
    state.drain_until = may_have_more and now + 1000 * request.lease_ms or 0
    return {suspects[1]}, flags
  elseif (request.action == 'ask' or request.action == 'volunteer' and #suspects > 0) and
    now >= state.drain_until then
    state.drain_until, flags = now + 1000 * request.lease_ms, flags + MAKE_ROOM
  end
  return index.names_of(
    call('ZRANGEBYSCORE', partition.WAITING, '-inf', '(inf', 'LIMIT', 0, request.amount)), flags
end

-- Appends the entries that it starts to the reply, and returns their names as one string.
local function start(reply, names)
  local lease_end = partition.lease_end()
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
end

return partition.write(false, function(reply)
  local state = partition.state
  local given_up_before = state.given_up
  local has_moved = move_due_entries()
  local names, flags = choose()
  state.asked_at = partition.now
  reply[2] = flags + (index.has_unrecorded() and HAS_UNRECORDED or 0)
  reply[3], reply[4] = state.given_up - given_up_before, ''
  if #names > 0 then
    reply[4] = start(reply, names)
  end
  if #names > 0 or has_moved or flags >= MAKE_ROOM then
    return string.char(reply[2], reply[3]) .. reply[4]
  end
end, hand_out_again)
