-- Starts tasks. First it ends a bounded number of attempts whose leases have run out, and lets as
-- many delayed entries wait.
--
--   request.action  "alone" to take one suspect, "volunteer" if the worker may be asked to make
--                   room for suspects, or else "take"
--   request.amount  the most tasks
--   ARGV[2]         the first seven bytes of each token, whose last is the task's number from 1,
--                   and how many bytes of bodies are enough
--   reply           flags, the number of entries that were given up, and then for each task its
--                   name, its token, whether it is forced, its priority, its attempt, its sightings
--                   and its body. The flags are 1 if an item is unrecorded, 2 if a suspect is due,
--                   and 4 if the worker is to make room
local entry = require('entry')
local partition = require('partition')
local entries = require('entries')

local request = partition.request
local MOST_MOVED = 128
local HAS_UNRECORDED, HAS_SUSPECTS, MAKE_ROOM = 1, 2, 4
local READ_AT_ONCE = 32 -- entries, each of which may have half a MiB
local token_start, bytes_left = struct.unpack('>c7I4', ARGV[2])

local function hand_out(reply, name, e)
  local body = entry.running_body(e)
  bytes_left = bytes_left - #body
  reply[#reply + 1] = name ..
    struct.pack('>c8Bi4I2I4', e.token, e.forced, e.priority, e.attempts, e.sightings) .. body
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

-- Returns the names of the entries that it has started.
local function start(reply, names)
  local lease_end, count = partition.lease_end(), 0
  while count < #names and bytes_left > 0 do
    if count % READ_AT_ONCE == 0 then
      entries.load({unpack(names, count + 1, math.min(count + READ_AT_ONCE, #names))})
    end
    count = count + 1
    local e = entries.expect(names[count])
    entry.start(e, token_start .. string.char(count), lease_end)
    entries.put(names[count], e)
    hand_out(reply, names[count], e)
  end
  entries.flush()
  return table.concat(names, '', 1, count)
end

return partition.write(false, function(reply)
  local state = partition.state
  local given_up_before = state.given_up
  local has_moved = move_due_entries()
  local names, flags = choose()
  state.asked_at = partition.now
  reply[2] = flags + (entries.has_unrecorded() and HAS_UNRECORDED or 0)
  reply[3] = state.given_up - given_up_before
  if #names > 0 or has_moved or flags >= MAKE_ROOM then
    return string.char(reply[2], reply[3]) .. (#names > 0 and start(reply, names) or '')
  end
end, function(reply, outcome)
  -- The caller never got these tasks, so their leases start now. Some may have passed on already.
  local names = {}
  for at = 3, #outcome, 16 do
    names[#names + 1] = string.sub(outcome, at, at + 15)
  end
  reply[2], reply[3] = string.byte(outcome, 1, 2)
  entries.load(names)
  for i, name in ipairs(names) do
    local e = entries.get(name)
    if e and e.state == entry.RUNNING and e.token == token_start .. string.char(i) then
      e.time = partition.lease_end()
      entries.put(name, e)
      hand_out(reply, name, e)
    end
  end
  entries.flush()
end)
