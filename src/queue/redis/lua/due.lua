-- What take.lua does only once the state's `quiet_until` has passed, so that a lease may have run
-- out, a delayed entry or a suspect may be due, or an item may be unrecorded.
local format = require('format')
local index = require('index')
local partition = require('partition')

local request = partition.request
local MOST_MOVED = 128
local HAS_UNRECORDED, HAS_SUSPECTS, MAKE_ROOM = 1, 2, 4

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

-- Returns the flags for the reply, the first suspect that is due, and whether anything has changed.
-- Only one worker at a time is asked to make room, and it keeps that role for a lease's time after
-- each suspect that it takes.
return function()
  local state, now = partition.state, partition.now
  local has_changed = move_due_entries()
  local suspects = index.due(format.SUSPECT, now + 999, 2)
  local flags = #suspects > 0 and HAS_SUSPECTS or 0
  if request.action == 'alone' then
    local may_have_more = #suspects > 1 or request.partitions > 1
    state.drain_until = may_have_more and now + 1000 * request.lease_ms or 0
  elseif (request.action == 'ask' or request.action == 'volunteer' and #suspects > 0) and
    now >= state.drain_until then
    state.drain_until, flags, has_changed = now + 1000 * request.lease_ms, flags + MAKE_ROOM, true
  end
  if index.has_unrecorded() then
    state.quiet_until = 0
    flags = flags + HAS_UNRECORDED
  else
    state.quiet_until = index.quiet_until()
  end
  return flags, suspects[1], has_changed
end
