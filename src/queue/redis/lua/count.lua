-- Counts a partition's entries, and checks that its keys agree on their number.
--
--   request.action  "memory" to measure the keys too
--   reply           the numbers that queue/redis/reading.c names, in its order
local format = require('format')
local index = require('index')
local partition = require('partition')

local call = partition.call
local MOST_PRIORITIES = 16

-- The entries of one priority are in the order of their times. The lowest priorities wait longest.
local function oldest_waiting_time()
  local oldest, below = partition.now, '(inf'
  for _ = 1, partition.is_hottest and 1 or MOST_PRIORITIES do
    local last =
      call('ZREVRANGEBYSCORE', partition.WAITING, below, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if #last == 0 then
      break
    end
    local first = call('ZRANGEBYSCORE', partition.WAITING, last[2], last[2], 'LIMIT', 0, 1)
    oldest, below = math.min(oldest, (struct.unpack('>d', first[1]))), '(' .. last[2]
  end
  return oldest
end

-- Returns how many entries of a timed state are due and how many are not, and the earliest time.
local function count_timed(state)
  local all, first = index.count(state, state), format.score(state, 0)
  local last = format.score(state, partition.now + (state == format.SUSPECT and 999 or 0))
  local due = all > 0 and call('ZCOUNT', partition.TIMED, first, last) or 0
  if due == 0 then
    return 0, all, partition.now
  end
  local earliest = call('ZRANGEBYSCORE', partition.TIMED, first, last, 'WITHSCORES', 'LIMIT', 0, 1)
  return due, all - due, 1000 * (earliest[2] - first)
end

return partition.read(function(reply)
  require('upkeep').verify_state(partition.state)
  local waiting = call('ZCARD', partition.WAITING) - 1
  if waiting + call('ZCARD', partition.TIMED) ~= call('HLEN', partition.ENTRIES) then
    partition.fail('LOST the key ' .. partition.ENTRIES .. ' and its indexes disagree')
  end
  local due, delayed, due_at = count_timed(format.DELAYED)
  local expired, running, expired_at = count_timed(format.RUNNING)
  local suspects, delayed_suspects, suspect_at = count_timed(format.SUSPECT)
  local oldest = math.min(oldest_waiting_time(), due_at, expired_at, suspect_at)
  local state = partition.state
  for _, number in ipairs({
    waiting + due + expired + suspects, delayed + delayed_suspects, running, suspects,
    call('HLEN', partition.UNRECORDED) - 1, (partition.now - oldest) / 1000,
    (partition.now - state.asked_at) / 1000, state.offered, state.refused, state.dropped,
    state.done, state.failed, state.given_up,
    partition.request.action == 'memory' and require('upkeep').measure(KEYS) or 0,
  }) do
    reply[#reply + 1] = number
  end
end)
