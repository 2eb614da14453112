-- Reads and writes a partition's entries, and keeps its two sorted sets in step with them. Changes
-- are collected, and `flush` writes them with one command of each kind.
local entry = require('entry')
local format = require('format')
local index = require('index')
local partition = require('partition')

local call = partition.call
local entries = {}

local LISTED_GIVEN_UP = 10000
local MOST_TRIMMED = 256
entries.REST = 24 * 3600e6 -- how long a given-up entry rests, under the order "hottest"

local loaded = {}  -- by name: the entry as it is now, or false if there is none
local stored = {}  -- by name: the member in `waiting`, or else the state, that Redis has for it
local changed = {} -- the names to write
local is_changed = {}

-- ---- Reading ----

-- Notes an entry that Redis has, and returns it.
function entries.found(name, e)
  loaded[name] = e
  stored[name] = e.state == entry.WAITING and struct.pack('>d', e.time) .. name or e.state
  return e
end

-- Returns whether every name has been found.
local function load_from(key, names)
  local values, has_all = call('HMGET', key, unpack(names)), true
  for i = 1, #names do
    local name = names[i]
    if loaded[name] == nil and values[i] then
      entries.found(name, entry.decode(values[i]))
    end
    has_all = has_all and loaded[name] ~= nil
  end
  return has_all
end

function entries.load(names)
  if #names > 0 and not load_from(partition.ENTRIES, names) and index.has_unrecorded() then
    load_from(partition.UNRECORDED, names)
  end
end

-- Gives a loaded entry, or else nil or false.
function entries.get(name)
  return loaded[name]
end

-- Gives a loaded entry whose name came from a sorted set.
function entries.expect(name)
  return loaded[name] or require('upkeep').fail_for_missing_entry()
end

-- ---- Writing ----

-- Stores `e` at the next flush, or deletes the entry if `e` is false.
function entries.put(name, e)
  loaded[name] = e
  if not is_changed[name] then
    is_changed[name] = true
    changed[#changed + 1] = name
  end
end

-- Stores an entry from another queue, whose times are Unix times. Its name must have been loaded.
function entries.import(name, bytes)
  local e, offset = entry.decode(bytes), partition.state.offset
  e.time, e.heard = e.time + offset, e.heard + offset
  entries.put(name, e)
end

local function send(command, key, arguments)
  if #arguments > 0 then
    call(command, key, unpack(arguments))
  end
end

function entries.flush()
  if #changed == 0 then
    return
  end
  local unwait, untime, delete, unkeep, wait, time, set, keep = {}, {}, {}, {}, {}, {}, {}, {}
  local state, last_score, score_text = partition.state, nil, nil
  for i = 1, #changed do
    local name = changed[i]
    local e, old, new, list, score = loaded[name], stored[name], nil, nil, nil
    if e and e.state == entry.WAITING then
      new = struct.pack('>d', e.time) .. name
      list, score = wait, format.rank(partition.is_hottest, e.priority, e.heard, e.sightings)
    elseif e and e.state ~= entry.UNRECORDED then
      new, list, score = e.state, time, format.score(e.state, e.time + 999)
    elseif e then
      new = e.state
    end
    if list then
      if score ~= last_score then -- most entries of a batch share a score, which is slow to print
        last_score, score_text = score, string.format('%d', score)
      end
      list[#list + 1] = score_text
      list[#list + 1] = list == wait and new or name
    end
    if old == entry.UNRECORDED then
      unkeep[#unkeep + 1] = name
    elseif old then
      if type(old) == 'string' and old ~= new then
        unwait[#unwait + 1] = old
      elseif type(old) == 'number' and list ~= time then
        untime[#untime + 1] = name
      end
      if not list then
        delete[#delete + 1] = name
      end
    end
    if e then
      state.has_forced = math.max(state.has_forced, e.forced)
      if e.state ~= entry.WAITING and e.state ~= entry.GIVEN_UP then
        state.quiet_until = math.min(state.quiet_until, list and e.time or 0)
      end
      local values = list and set or keep
      values[#values + 1] = name
      values[#values + 1] = entry.encode(e)
    end
    stored[name] = new
  end
  send('ZREM', partition.WAITING, unwait)
  send('ZREM', partition.TIMED, untime)
  send('HDEL', partition.ENTRIES, delete)
  send('HDEL', partition.UNRECORDED, unkeep)
  send('ZADD', partition.WAITING, wait)
  send('ZADD', partition.TIMED, time)
  send('HSET', partition.ENTRIES, set)
  send('HSET', partition.UNRECORDED, keep)
  changed, is_changed = {}, {}
end

-- Counts a failed attempt, after entry.fail or entry.expire.
function entries.count_failure(e)
  local state = partition.state
  state.failed = state.failed + 1
  if e.state == entry.GIVEN_UP then
    state.given_up, entries.has_given_up = state.given_up + 1, true
  end
end

-- After a flush, deletes the given-up entries that are neither among the last nor still resting.
-- Each partition keeps twice its share, so that together they have the last ones even if those are
-- spread unevenly.
function entries.trim_given_up()
  if not entries.has_given_up then
    return
  end
  local share = math.floor(2 * LISTED_GIVEN_UP / partition.request.partitions) + 64
  local excess = index.count(entry.GIVEN_UP, entry.GIVEN_UP) - math.min(share, LISTED_GIVEN_UP)
  if excess > 0 then
    local rested = partition.now - (partition.is_hottest and entries.REST or -1e6)
    local names = index.due(entry.GIVEN_UP, rested, math.min(excess, MOST_TRIMMED))
    send('ZREM', partition.TIMED, names)
    send('HDEL', partition.ENTRIES, names)
  end
end

return entries
