-- How entries are stored; docs/format.md draws the bytes. Times are in microseconds.
--
-- Redis runs a module's code anew for each call, and entry.lua and entries.lua take as long as a
-- whole offer. So what nearly every call does is here, and works on the bytes alone.
local format = {
  WAITING = 0, DELAYED = 1, RUNNING = 2, SUSPECT = 3, GIVEN_UP = 4, UNRECORDED = 5,
  -- The state, the deaths, the attempts, the sightings, the priority, the time, when it was heard,
  -- the token and the reason. Each sighting that follows has a mark, a size and a body.
  HEAD = '>BBI2I4i4ddc8Bc0',
  FORCED = 128, AGAIN = 64, -- are added to the deaths
  UNTRIED = 0, TRIED = 1, BEING_TRIED = 2,
  NO_TOKEN = '\0\0\0\0\0\0\0\0',
}

local TOKEN_END = 36 -- the position of the token's last byte
local STATE_WIDTH = 1e14
local HOUR_MS = 3600000

-- Waiting entries are handed out in the order of their ranks, and then of their times.
function format.rank(is_hottest, priority, heard, sightings)
  if not is_hottest then
    return 0 - priority
  end
  local doublings = math.log(sightings) / math.log(2)
  return 0 - math.floor(heard / 1000) - math.floor(HOUR_MS * (doublings + priority) + 0.5)
end

-- The score in `timed` up to which the entries of this state have times of at most `time`. With no
-- time, it is the highest score of that state.
function format.score(state, time)
  return state * STATE_WIDTH + (time and math.floor(time / 1000) or STATE_WIDTH - 1)
end

-- Turns members of `waiting`, each a time and a name, into a list of the names.
function format.names_of(members)
  local names = {}
  for i = 1, #members do
    names[i] = string.sub(members[i], 9)
  end
  return names
end

-- A waiting entry with one sighting.
function format.new_entry(body, now, forced, priority)
  return struct.pack('>BBI2I4i4ddc8BBI3c0', format.WAITING, format.FORCED * forced, 0, 1, priority,
                     now, now, format.NO_TOKEN, 0, format.UNTRIED, #body, body)
end

-- The position of the first sighting from `at` on that has this mark, or nil.
function format.find_mark(bytes, at, wanted)
  while at <= #bytes do
    local mark, size, body_at = struct.unpack('>BI3', bytes, at)
    if mark == wanted then
      return at
    end
    at = body_at + size
  end
end

-- Starts an attempt with the newest body that has not been tried, or else with the newest. The
-- token is seven bytes and then a number.
function format.start_attempt(bytes, token_start, number, lease_end)
  local _, deaths, attempts, sightings, priority, _, heard, _, _, sightings_at =
    struct.unpack(format.HEAD, bytes)
  local head = struct.pack('>BBI2I4i4ddc7B', format.RUNNING, deaths, attempts + 1, sightings,
                           priority, lease_end, heard, token_start, number)
  local at = format.find_mark(bytes, sightings_at, format.UNTRIED)
  if not at then
    return head .. string.sub(bytes, TOKEN_END + 1)
  end
  return head .. string.sub(bytes, TOKEN_END + 1, at - 1) .. '\2' .. string.sub(bytes, at + 1)
end

return format
