-- What scripts do with a partition only now and then. It is apart from partition.lua, since Redis
-- runs all of a module's code anew for each call that needs any of it.
local format = require('format')
local partition = require('partition')

local call = partition.call
local upkeep = {
  -- The member that `timed` always has. Redis stores a short sorted set as a list, which is slow
  -- for a batch of tasks, unless a member is as long as this.
  LONG_MEMBER = string.rep('-', 65),
}

local MAX_ATTEMPTS, MAX_DURATION_MS, MAX_NUMBER = 10000, 3.16224e12, 2 ^ 53

local function is_between(number, least, most)
  return number >= least and number <= most
end

-- These two raise an error for bytes that no script could have stored.

function upkeep.verify_policy(bytes)
  local order, attempts, backoff_ms, lease_ms, max_waiting = struct.unpack('>ddddd', bytes)
  assert(is_between(order, 1, 2) and is_between(attempts, 1, MAX_ATTEMPTS) and
         is_between(backoff_ms, 1, MAX_DURATION_MS) and is_between(lease_ms, 1, MAX_DURATION_MS) and
         is_between(max_waiting, 1, MAX_NUMBER))
  return bytes
end

function upkeep.verify_state(state)
  for name, number in pairs(state) do
    assert(is_between(number, (name == 'offset' or name == 'ranked_by') and -MAX_NUMBER or 0,
                      MAX_NUMBER))
  end
end

function upkeep.new_state(order)
  local state = partition.decode_state(string.rep('\0', struct.size(partition.STATE_FORMAT)))
  state.ranked_by, state.last = order, partition.server_time()
  state.asked_at = state.last
  return state
end

-- After a change of order the entries are ranked by neither, until the caller has had rebuild.lua
-- go through them.
function upkeep.store_policy(bytes, set_at)
  local state = partition.state
  if string.sub(bytes, 1, 8) ~= string.sub(partition.policy, 1, 8) then
    state.ranked_by, partition.has_new_order = -1, true
  end
  partition.policy, state.policy_set_at = bytes, set_at
  call('HSET', partition.STATE, 'policy', bytes, 'state', partition.encode_state(state))
end

function upkeep.fail_for_missing_key()
  for i = 1, 5 do
    if call('EXISTS', KEYS[i]) == 0 then
      partition.fail('LOST the key ' .. KEYS[i] .. ' is missing')
    end
  end
end

function upkeep.fail_for_missing_entry()
  partition.fail('LOST an entry is missing from ' .. partition.ENTRIES)
end

-- A new caller cannot tell a jump of the clock from a quiet spell. So if a jump could have cut some
-- leases short, none expires until their workers have had time to renew them. A worker does that
-- when two thirds of a lease are left.
function upkeep.hold_leases(state, now)
  local first = format.score(format.RUNNING, state.last)
  local last = format.score(format.RUNNING, state.last + 2 * (now - state.last))
  local latest = call('ZREVRANGEBYSCORE', partition.TIMED, last, first, 'WITHSCORES', 'LIMIT', 0, 1)
  if #latest > 0 then
    state.hold_from, state.hold_until = state.last, now + 1000 * (latest[2] - first) / 2
    partition.must_save = true
  end
end

-- Each new record of a handle or a channel pays for a look at a few others, which may have expired.
function upkeep.delete_expired_records(state)
  local cursor = is_between(state.cursor, 0, 2 ^ 32) and math.floor(state.cursor) or 0
  local page = call('HSCAN', partition.STATE, cursor, 'MATCH', 'h*', 'COUNT', 8)
  state.cursor = tonumber(page[1])
  for i = 1, #page[2], 2 do
    local field, expiry = page[2][i], struct.unpack('>d', page[2][i + 1])
    if expiry < partition.now then
      call('HDEL', partition.STATE, field)
      if #field == #partition.request.handle then
        state.swept = math.max(state.swept, expiry)
      end
    end
  end
end

-- A server may forbid MEMORY USAGE, and the size is then 0.
function upkeep.measure(keys)
  local bytes = 0
  for _, key in ipairs(keys) do
    bytes = bytes + (tonumber(redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', 32)) or 0)
  end
  return bytes
end

return upkeep
