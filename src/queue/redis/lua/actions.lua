-- The actions of change.lua. queue/backend.h says what each does.
local entries = require('entries')
local entry = require('entry')
local format = require('format')
local partition = require('partition')

local request = partition.request
local TOKEN_AT, BODY_AT = 17, 38 -- in an entry's argument

local function token_in(argument)
  return string.sub(argument, TOKEN_AT, TOKEN_AT + 7)
end

local function is_held(e, argument)
  return e and e.state == entry.RUNNING and e.token == token_in(argument)
end

local function is_chosen(e)
  return e and bit.band(entry.public_state(e, partition.now), request.amount) ~= 0
end

-- Each action gets an entry, which may be missing. It returns the entry to store, or false to
-- delete it, or nil to change nothing. A second result of true then means Y all the same.
local actions = {}

function actions.extend(e, argument)
  if is_held(e, argument) then
    e.time = partition.lease_end()
    return e
  end
end

function actions.fail(e, argument)
  if is_held(e, argument) then
    e.deaths = 0
    entry.fail(e, request, request.reason, partition.stamp(), partition.now)
    entries.count_failure(e)
    return e
  end
  return nil, e and e.token == token_in(argument)
end

function actions.put_back(e, argument)
  if is_held(e, argument) then
    entry.put_back(e, partition.now + 1000 * request.delay_ms, partition.now)
    return e
  end
end

-- The task that is done may be an older one, which says nothing of an entry that was forced since.
-- A caller that has no token speaks for the task that is running.
local function outlives_done(e, argument)
  local token = token_in(argument)
  return e and e.forced == 1 and
    (e.token == format.NO_TOKEN or token ~= e.token and token ~= format.NO_TOKEN)
end

function actions.done(e, argument)
  if outlives_done(e, argument) then
    return nil, true
  elseif e and e.state ~= entry.UNRECORDED then
    partition.state.done = partition.state.done + 1
  end
  if e and e.again then
    entry.start_afresh(e, partition.now)
    e.token, e.reason = format.NO_TOKEN, ''
    return e
  end
  return false
end

function actions.keep(e, argument)
  local left = actions.done(e, argument)
  if left ~= false then
    return left, true
  end
  e = entry.decode(format.new_entry(string.sub(argument, BODY_AT), partition.now, 0, 0))
  e.state = entry.UNRECORDED
  return e
end

function actions.discard(e, argument)
  if e and e.forced == 1 then
    return actions.put_back(e, argument), true
  end
  return false
end

function actions.retry(e)
  if not is_chosen(e) or e.state == entry.RUNNING or e.state == entry.UNRECORDED or
    entry.public_state(e, partition.now) == 1 then
    return nil
  elseif e.state == entry.GIVEN_UP then
    e.attempts, e.heard = 0, partition.now
  end
  entry.make_due(e, e.deaths == 0 and partition.stamp() or partition.now, math.huge)
  return e
end

function actions.remove(e)
  if is_chosen(e) then
    return false
  end
end

-- Does the request's action for each name, and returns the letters.
return function(names)
  local action, letters = actions[request.action], {}
  entries.load(names)
  for i, name in ipairs(names) do
    local e, is_yours = action(entries.get(name), ARGV[i + 1])
    if e ~= nil then
      entries.put(name, e)
    end
    letters[i] = (e ~= nil or is_yours) and 'Y' or 'B'
  end
  entries.flush()
  entries.trim_given_up()
  return table.concat(letters)
end
