-- What every script does with a partition: it reads the request, checks the keys, tells the time,
-- and answers a request that is sent again as it did the first time. Times are in microseconds,
-- unless a name ends in _ms. docs/format.md describes the keys.
--
--   KEYS     state, entries, waiting, timed, unrecorded
--   ARGV[1]  the request, as queue/redis/calls.c packs it
--   reply    an array: a header, which calls.c reads, and then whatever the script adds
local partition = {
  STATE = KEYS[1], ENTRIES = KEYS[2], WAITING = KEYS[3], TIMED = KEYS[4], UNRECORDED = KEYS[5],
  HANDLE_LIFE = 2 * 3600e6, -- how long the record of a handle outlives its last change
  STATE_FORMAT = '>dddddddddddddddddddd',
  -- `open` sets these.
  policy = false, order = false, is_hottest = false, state = false, now = false, must_save = false,
}

local HOTTEST = 2
local NO_RECORD = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local CLOCK_SLACK = 1e6
local IDLE_SAVE_INTERVAL = 10e6

-- ---- Errors ----

local failure -- the text of the error reply that is ending the script

function partition.fail(text)
  failure = text
  error(text)
end

-- Redis 6.2 puts the script's line before an error's code, which would hide it from the client.
function partition.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then
    partition.fail((string.gsub(reply.err, '^@user_script: %d+: %-?', '')))
  end
  return reply
end

local call = partition.call

-- Any error that is not Redis's own comes from stored bytes that do not decode.
function partition.protect(main)
  local ok, result = pcall(main)
  return ok and result or {err = failure or 'DAMAGED ' .. tostring(result)}
end

-- ---- The request, the policy and the state ----

local request
do
  local handle, channel, serial, record, expected, reply_life, attempts, backoff_ms, lease_ms,
    max_waiting, delay_ms, gives_up, number, partitions, amount, is_migration, policy_set_at,
    policy, action, reason = struct.unpack('>c9c13dc24dddddddddddddc40Bc0Bc0', ARGV[1])
  request = {handle = handle, channel = channel, serial = serial, record = record,
             expected = expected, reply_life = reply_life, attempts = attempts,
             backoff_ms = backoff_ms, lease_ms = lease_ms, max_waiting = max_waiting,
             delay_ms = delay_ms, gives_up = gives_up == 1, number = number,
             partitions = partitions, amount = amount, is_migration = is_migration == 1,
             policy_set_at = policy_set_at, policy = policy, action = action, reason = reason}
end
partition.request = request

-- The names that ARGV[2] and the later arguments start with.
function partition.names_in_arguments()
  local names = {}
  for i = 2, #ARGV do
    names[i - 1] = string.sub(ARGV[i], 1, 16)
  end
  return names
end

-- What the request leaves at 0 comes from the stored policy.
function partition.use_policy(bytes)
  local order, attempts, backoff_ms, lease_ms, max_waiting = struct.unpack('>ddddd', bytes)
  request.attempts = request.attempts > 0 and request.attempts or attempts
  request.backoff_ms = request.backoff_ms > 0 and request.backoff_ms or backoff_ms
  request.lease_ms = request.lease_ms > 0 and request.lease_ms or lease_ms
  request.max_waiting = request.max_waiting > 0 and request.max_waiting or max_waiting
  partition.policy, partition.order, partition.is_hottest = bytes, order, order == HOTTEST
end

-- docs/format.md says what each number is.
function partition.decode_state(bytes)
  local ranked_by, offset, last, stamp, hold_from, hold_until, asked_at, drain_until, cursor, swept,
    lost_at, quiet_until, policy_set_at, offered, refused, dropped, failed, given_up, has_forced,
    done = struct.unpack(partition.STATE_FORMAT, bytes)
  return {ranked_by = ranked_by, offset = offset, last = last, stamp = stamp, hold_from = hold_from,
          hold_until = hold_until, asked_at = asked_at, drain_until = drain_until, cursor = cursor,
          swept = swept, lost_at = lost_at, quiet_until = quiet_until, offered = offered,
          refused = refused, dropped = dropped, failed = failed, given_up = given_up,
          policy_set_at = policy_set_at, has_forced = has_forced, done = done}
end

function partition.encode_state(s)
  return struct.pack(partition.STATE_FORMAT, s.ranked_by, s.offset, s.last, s.stamp, s.hold_from,
                     s.hold_until, s.asked_at, s.drain_until, s.cursor, s.swept, s.lost_at,
                     s.quiet_until, s.policy_set_at, s.offered, s.refused, s.dropped, s.failed,
                     s.given_up, s.has_forced, s.done)
end

function partition.server_time()
  local time = call('TIME')
  return time[1] * 1e6 + time[2]
end

-- ---- The clock ----

-- The partition's time is the server's plus an offset, which takes up the jumps of the server's
-- clock. A caller that has been here before says what time it expects, by its own steady clock.
local function tell_time(state)
  local reading = partition.server_time() + state.offset
  local now = reading
  if request.expected > 0 and now > request.expected + CLOCK_SLACK then
    now = request.expected
  elseif request.expected == 0 and now > state.last + CLOCK_SLACK and now >= state.hold_until then
    require('upkeep').hold_leases(state, now)
  end
  now = now > state.last and now or state.last
  assert(reading > 0 and reading < 2 ^ 52 and now < 2 ^ 52)
  if now ~= reading or now >= state.last + IDLE_SAVE_INTERVAL then
    partition.must_save = true
  end
  state.offset, state.last = state.offset + now - reading, now
  return now
end

-- The present time, made to differ from each earlier stamp, so that entries keep their order.
function partition.stamp()
  local state = partition.state
  state.stamp = state.stamp < partition.now and partition.now or state.stamp + 1
  return state.stamp
end

-- Gives the time when a lease that starts now ends.
function partition.lease_end()
  return partition.now + 1000 * request.lease_ms
end

-- ---- Opening ----

-- Reads the policy and the state, and returns the records of the handle and of its channel. A
-- script that `writes` first stores the caller's policy if that is newer, as after a rollback.
--
-- Every key always has one member that is no entry. So a key that is missing has been lost, and a
-- slot that migrates never has a key that Redis could take for moved.
function partition.open(must_be_whole, writes)
  if call('EXISTS', unpack(KEYS, 1, 5)) < 5 then
    require('upkeep').fail_for_missing_key()
  end
  local values = call('HMGET', partition.STATE, 'policy', 'state', request.handle, request.channel)
  local state = partition.decode_state(values[2])
  partition.state, partition.policy = state, values[1]
  partition.now = tell_time(state)
  if must_be_whole and state.ranked_by == 0 and not request.is_migration then
    partition.fail('LOST a repair of it has not ended')
  end
  if writes and state.policy_set_at < request.policy_set_at then
    require('upkeep').store_policy(request.policy, request.policy_set_at)
  end
  partition.use_policy(partition.policy)
  return values[3], values[4]
end

-- A reply's header. `record` is the handle's, if the script writes.
function partition.header(record)
  local state = partition.state
  return struct.pack('>c40dddc24ddd', partition.policy, partition.now, state.offset, state.lost_at,
                     record or NO_RECORD, state.has_forced, state.policy_set_at,
                     partition.has_new_order and 1 or 0)
end

-- Runs a script that only reads. `main` appends its results to the reply.
function partition.read(main)
  return partition.protect(function()
    partition.open(true)
    local reply = {partition.header()}
    main(reply)
    return reply
  end)
end

-- ---- Writing ----

-- A script's first write decides whether the server lets it run. This one changes nothing. If it is
-- a command that frees memory, the script may go on at maxmemory, so a full server can be drained.
function partition.begin_writing(needs_memory)
  if needs_memory then
    call('ZADD', partition.TIMED, 'XX', 0, '')
  else
    call('ZREM', partition.TIMED, 'none')
  end
end

-- Runs a script that writes. `main` gets the reply to append to. It returns a string that says what
-- it did, or nil if it changed nothing, and then how many offers it accepted. The string is kept
-- for the request's channel. If the request comes again, `again` gets it, and `main` does not run.
--
-- The handle's record has its expiry, and counts its requests and its offers. The request brings
-- the record as the handle last saw it. A lower count shows a rollback, and so does a record that
-- is missing although it cannot have expired. The reply is then the header alone, and nothing is
-- done.
function partition.write(needs_memory, main, again)
  return partition.protect(function()
    partition.begin_writing(needs_memory)
    local record, channel = partition.open(true, true)
    local state = partition.state
    local expiry, acknowledged = struct.unpack('>dd', request.record)
    record = record or expiry <= state.swept and request.record or NO_RECORD
    local _, requests, offers = struct.unpack('>ddd', record)
    local last_serial = channel and struct.unpack('>d', channel, 9) or 0
    local reply = {''}
    if requests < acknowledged or request.serial < last_serial then
      return {partition.header(record)}
    elseif request.serial == last_serial then
      again(reply, string.sub(channel, 17))
    else
      local outcome, accepted = main(reply)
      if outcome then
        if not channel then
          require('upkeep').delete_expired_records(state)
        end
        record = struct.pack('>ddd', partition.now + partition.HANDLE_LIFE, requests + 1,
                             offers + (accepted or 0))
        call('HSET', partition.STATE, 'state', partition.encode_state(state), request.handle,
             record, request.channel,
             struct.pack('>dd', partition.now + request.reply_life, request.serial) .. outcome)
      elseif partition.must_save then
        call('HSET', partition.STATE, 'state', partition.encode_state(state))
      end
    end
    reply[1] = partition.header(record)
    return reply
  end)
end

return partition
