-- An entry as a table, and the rules that change it. queue/entry.c has the same rules for a queue
-- beside a file. Times are in microseconds.
local format = require('format')

local entry = {WAITING = format.WAITING, DELAYED = format.DELAYED, RUNNING = format.RUNNING,
               SUSPECT = format.SUSPECT, GIVEN_UP = format.GIVEN_UP, UNRECORDED = format.UNRECORDED}

local HEAD, FORCED, AGAIN, NO_TOKEN = format.HEAD, format.FORCED, format.AGAIN, format.NO_TOKEN
local SIGHTING_HEAD, BODY_HEAD = 4, 7
local KEPT_SIGHTINGS, KEPT_BYTES, MAX_PAYLOAD = 4, 2 ^ 19, 2 ^ 18
local DEATHS_OF_A_SUSPECT = 2
local LONGEST_BACKOFF_MS = 3.16224e12

-- The sightings stay one string, `kept`, since most changes leave them alone.
function entry.decode(bytes)
  local state, deaths, attempts, sightings, priority, time, heard, token, reason, rest =
    struct.unpack(HEAD, bytes)
  assert(state <= entry.UNRECORDED and rest <= #bytes, 'an entry does not decode')
  return {state = state, deaths = deaths % AGAIN, forced = deaths >= FORCED and 1 or 0,
          again = deaths % FORCED >= AGAIN, attempts = attempts, sightings = sightings,
          priority = priority, time = time, heard = heard, token = token, reason = reason,
          kept = string.sub(bytes, rest)}
end

function entry.encode(e)
  local deaths = e.deaths + FORCED * e.forced + (e.again and AGAIN or 0)
  return struct.pack(HEAD, e.state, deaths, e.attempts, e.sightings, e.priority, e.time, e.heard,
                     e.token, #e.reason, e.reason) .. e.kept
end

-- The position after the sighting that starts at `at`.
local function after(kept, at)
  return at + SIGHTING_HEAD + struct.unpack('>I3', kept, at + 1)
end

-- Raises an error unless the bytes are a whole entry with whole bodies.
function entry.verify(bytes)
  local e = entry.decode(bytes)
  local at, count = 1, 0
  while at <= #e.kept do
    local mark, size, follows, item_at, item_size = struct.unpack('>BI3BI3I3', e.kept, at)
    local payload_size = follows > 0 and item_at or size - BODY_HEAD
    assert(mark <= format.BEING_TRIED)
    assert(item_at + item_size <= size - BODY_HEAD)
    assert(math.max(payload_size, item_size) <= MAX_PAYLOAD)
    at, count = after(e.kept, at), count + 1
  end
  assert(at == #e.kept + 1 and count <= KEPT_SIGHTINGS and e.sightings > 0)
  assert(e.time >= 0 and e.time < 2 ^ 53 and e.heard >= 0 and e.heard < 2 ^ 53)
  return e
end

-- Counts a sighting, and makes its body the newest. A body that the entry has keeps its mark.
function entry.add_sighting(e, body, now)
  local sized = struct.pack('>I3', #body) .. body
  local parts, size, at = {string.char(format.UNTRIED), sized}, #body, 1
  while at <= #e.kept do
    local next_at = after(e.kept, at)
    if string.sub(e.kept, at + 1, next_at - 1) == sized then
      parts[1] = string.sub(e.kept, at, at)
    else
      size = size + next_at - at - SIGHTING_HEAD
      if #parts <= KEPT_SIGHTINGS and size <= KEPT_BYTES then
        parts[#parts + 1] = string.sub(e.kept, at, next_at - 1)
      end
    end
    at = next_at
  end
  e.kept, e.sightings = table.concat(parts), math.min(e.sightings + 1, 2 ^ 32 - 1)
  e.heard = e.again and e.heard or now
end

function entry.make_due(e, time, now)
  e.time = time
  if e.deaths >= DEATHS_OF_A_SUSPECT then
    e.state = entry.SUSPECT
  else
    e.state = time <= now and entry.WAITING or entry.DELAYED
  end
end

local function end_attempt(e, mark)
  local at = format.find_mark(e.kept, 1, format.BEING_TRIED)
  if at then
    e.kept = string.sub(e.kept, 1, at - 1) .. string.char(mark) .. string.sub(e.kept, at + 1)
  end
end

-- Ends the attempt, and starts afresh for the forced offer that came during it.
function entry.start_afresh(e, now)
  end_attempt(e, format.TRIED)
  local due = math.max(e.heard, now)
  e.again, e.deaths, e.attempts, e.heard = false, 0, 0, math.min(e.heard, now)
  entry.make_due(e, due, now)
end

-- Ends the attempt as if it had not been made.
function entry.put_back(e, time, now)
  end_attempt(e, format.UNTRIED)
  e.token, e.attempts = NO_TOKEN, math.max(e.attempts - 1, 0)
  e.again, e.heard = false, math.min(e.heard, now)
  entry.make_due(e, time, now)
end

-- Counts the attempt as failed at the time `at`. `terms` has the policy, and may ask for a delay or
-- for no further attempt. The entry keeps the token, so that a second call can be recognized.
function entry.fail(e, terms, reason, at, now)
  e.reason = reason
  if e.again then
    return entry.start_afresh(e, now)
  end
  end_attempt(e, format.TRIED)
  if terms.gives_up or e.attempts >= terms.attempts then
    e.state, e.time = entry.GIVEN_UP, at
    return
  end
  local wait_ms = terms.delay_ms
  if wait_ms == 0 then
    local chance = (string.byte(e.token, 8) * 37 + string.byte(e.token, 5) * 101) % 256
    wait_ms = math.min(terms.backoff_ms * 2 ^ (e.attempts - 1), LONGEST_BACKOFF_MS)
    wait_ms = wait_ms * (1 + chance / 1024)
  end
  entry.make_due(e, at + math.floor(1000 * wait_ms), now)
end

-- Ends an attempt whose lease has run out, and returns whether it counts. It does only for a
-- suspect, which was its worker's sole task.
function entry.expire(e, terms, now)
  local counts = e.deaths >= DEATHS_OF_A_SUSPECT
  local reason = 'its worker died, or its lease ran out'
  if counts then
    entry.fail(e, terms, reason, e.time, now)
    e.token = NO_TOKEN
  else
    e.deaths, e.reason = e.deaths + 1, reason
    entry.put_back(e, e.time, now)
  end
  return counts
end

-- The entry's state as seen.h gives it, which is one bit.
function entry.public_state(e, now)
  if e.state >= entry.GIVEN_UP then
    return e.state == entry.GIVEN_UP and 8 or 16
  elseif e.state == entry.WAITING or e.time <= now then
    return 1
  end
  return e.state == entry.RUNNING and 4 or 2
end

return entry
