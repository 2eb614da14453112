-- Starts tasks. First it ends a bounded number of attempts whose leases have run out, and lets as
-- many delayed entries wait.
--
--   request.action  "alone" to take one suspect, "volunteer" if the worker may be asked to make
--                   room for suspects, or else "take"
--   request.amount  the most tasks
--   ARGV[2]         the first seven bytes of each token. The last is the task's number, from 1
--   reply           flags, and then for each task its name, its token, whether it is forced, its
--                   priority, its attempt, its sightings and its body. The flags are 1 if an item
--                   is unrecorded, 2 if a suspect is due, and 4 if the worker is to make room
local entry = require('entry')
local partition = require('partition')
local entries = require('entries')

local request = partition.request
local MOST_MOVED = 128
local HAS_UNRECORDED, HAS_SUSPECTS, MAKE_ROOM = 1, 2, 4

local function hand_out(reply, name, e)
  reply[#reply + 1] = name ..
    struct.pack('>c8Bi4I2I4', e.token, e.forced, e.priority, e.attempts, e.sightings) ..
    entry.running_body(e)
end

-- Returns whether any entry has moved.
local function move_due_entries()
  local state, now = partition.state, partition.now
  local expired =
    entries.due(entry.RUNNING, now < state.hold_until and state.hold_from or now, MOST_MOVED)
  entries.load(expired)
  for _, name in ipairs(expired) do
    local e = entries.expect(name)
    if entry.expire(e, request, now) then
      entries.count_failure(e)
    end
    entries.put(name, e)
  end
  local due = entries.due(entry.DELAYED, now, MOST_MOVED)
  entries.load(due)
  for _, name in ipairs(due) do
    local e = entries.expect(name)
    e.state = entry.WAITING
    entries.put(name, e)
  end
  entries.flush()
  entries.trim_given_up()
  return #expired + #due > 0
end

-- Returns the names of the entries to start, and flags. Only one worker at a time is asked to make
-- room, and it keeps that role for a lease's time after each suspect that it takes.
local function choose()
  local state, now = partition.state, partition.now
  local suspects = entries.due(entry.SUSPECT, now + 999, 2)
  local flags = #suspects > 0 and HAS_SUSPECTS or 0
  if request.action == 'alone' then
    state.drain_until = #suspects > 1 and now + 1000 * request.lease_ms or 0
    return {suspects[1]}, flags
  elseif request.action == 'volunteer' and #suspects > 0 and now >= state.drain_until then
    state.drain_until, flags = now + 1000 * request.lease_ms, flags + MAKE_ROOM
  end
  return entries.names_of(partition.call('ZRANGEBYSCORE', partition.WAITING, '-inf', '(inf',
                                         'LIMIT', 0, request.amount)), flags
end

return partition.write(false, function(reply)
  local has_moved = move_due_entries()
  local names, flags = choose()
  partition.state.asked_at = partition.now
  reply[2] = flags + (entries.has_unrecorded() and HAS_UNRECORDED or 0)
  if #names == 0 then
    return (has_moved or flags >= MAKE_ROOM) and string.char(reply[2]) or nil
  end
  local lease_end = partition.lease_end()
  entries.load(names)
  for i = 1, #names do
    local e = entries.expect(names[i])
    entry.start(e, ARGV[2] .. string.char(i), lease_end)
    entries.put(names[i], e)
    hand_out(reply, names[i], e)
  end
  entries.flush()
  return string.char(reply[2]) .. table.concat(names)
end, function(reply, outcome)
  -- The caller never got these tasks, so their leases start now. Some may have passed on already.
  local names = {}
  for at = 2, #outcome, 16 do
    names[#names + 1] = string.sub(outcome, at, at + 15)
  end
  reply[2] = string.byte(outcome)
  entries.load(names)
  for i, name in ipairs(names) do
    local e = entries.get(name)
    if e and e.state == entry.RUNNING and e.token == ARGV[2] .. string.char(i) then
      e.time = partition.lease_end()
      entries.put(name, e)
      hand_out(reply, name, e)
    end
  end
  entries.flush()
end)
