-- Looks entries up by their states, in a partition's two sorted sets.
--
--   waiting  has each waiting entry as its time and its name, with its rank as the score
--   timed    has the name of each other entry, with the score state * 10^14 + its time in ms
--
-- An unrecorded item is in a hash of its own and in no sorted set, so that it frees memory on a
-- full server.
local format = require('format')
local partition = require('partition')

local call = partition.call
local index = {}

-- The names of up to `most` entries of a timed state whose times have come by `time`.
function index.due(state, time, most)
  return call('ZRANGEBYSCORE', partition.TIMED, format.score(state, 0), format.score(state, time),
              'LIMIT', 0, most)
end

-- The number of entries in these timed states and those between them.
function index.count(first_state, last_state)
  return call('ZCOUNT', partition.TIMED, format.score(first_state, 0), format.score(last_state))
end

function index.count_unfinished()
  return call('ZCARD', partition.WAITING) - 1 + index.count(format.DELAYED, format.SUSPECT)
end

-- The time until which no entry of a timed state comes due, if none is unrecorded.
function index.quiet_until()
  local earliest = 2 ^ 52
  for state = format.DELAYED, format.SUSPECT do
    local start = format.score(state, 0)
    local first = call('ZRANGEBYSCORE', partition.TIMED, start, format.score(state), 'WITHSCORES',
                       'LIMIT', 0, 1)
    earliest = #first > 0 and math.min(earliest, 1000 * (first[2] - start) - 999) or earliest
  end
  return math.max(earliest, 0)
end

function index.has_unrecorded()
  return call('HLEN', partition.UNRECORDED) > 1
end

return index
