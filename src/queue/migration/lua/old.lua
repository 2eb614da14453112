-- A partition as release 1.1 stored it, which docs/format.md describes. Times are Unix times in
-- microseconds.
--
-- Each of that release's scripts that writes uses the sorted set `running` before it changes
-- anything. So a migration begins by copying that set to `leases`, and putting a hash in its place.
-- That hash is the *fence*. It stays for good, and its field `stage` says how far the migration is.
--
--   KEYS  the current partition's five, and then entries, due, running, parked, given-up, leases
--   row   an sn_old_kind (1 byte), the time (a double), the name (16 bytes), and the stored bytes
local partition = require('partition')

local call = partition.call
local old = {
  ENTRIES = KEYS[6], DUE = KEYS[7], FENCE = KEYS[8], PARKED = KEYS[9], GIVEN_UP = KEYS[10],
  LEASES = KEYS[11],
  TALLY = 'given up', -- the field of ENTRIES that is no entry
}

local DUE, RUNNING, PARKED, GIVEN_UP = 0, 1, 2, 3

-- Gives nil unless there is a fence.
function old.stage()
  local stage = redis.pcall('HGET', old.FENCE, 'stage')
  return type(stage) == 'string' and stage or nil
end

-- The sorted set of the running entries.
function old.running()
  return old.stage() and old.LEASES or old.FENCE
end

function old.tally()
  local tally = tonumber(call('HGET', old.ENTRIES, old.TALLY) or 0)
  return tally and tally >= 0 and tally < 2 ^ 53 and tally or 0
end

function old.count_entries()
  return call('HLEN', old.ENTRIES) - call('HEXISTS', old.ENTRIES, old.TALLY)
end

-- Release 1.1 let an empty key vanish, so only keys that disagree show a loss. A copy put the tally
-- of all partitions in the first.
function old.keys_agree()
  call('HLEN', old.PARKED) -- this fails on a key of another type
  local lists_any = call('LLEN', old.GIVEN_UP) > 0
  return old.count_entries() == call('ZCARD', old.DUE) + call('ZCARD', old.running()) and
    (old.stage() or partition.request.partitions > 1 or lists_any == (old.tally() > 0))
end

function old.check_keys()
  if not old.keys_agree() then
    partition.fail('LOST the key ' .. old.ENTRIES .. ' and those beside it disagree')
  end
end

-- Runs a script, whose `main` gets the reply to append to. Nobody heeds the policy in that reply's
-- header, since the current partition need not exist.
function old.run(main)
  return partition.protect(function()
    partition.policy = struct.pack('>ddddd', 1, 1, 1, 1, 1)
    partition.state = {offset = 0, lost_at = 0, has_forced = 0, policy_set_at = 0}
    partition.now = partition.server_time()
    local reply = {partition.header()}
    main(reply)
    return reply
  end)
end

-- ---- Rows ----

local function row(kind, time, name, bytes)
  assert(#name == 16)
  return struct.pack('>Bd', kind, time) .. name .. (bytes or '')
end

-- `key` is the sorted set that gives the entry its time.
function old.entry_row(key, time, name, bytes)
  return row(key == old.DUE and DUE or RUNNING, time, name, bytes)
end

-- Looks for the entry in both sorted sets. If it is in neither, it is due now or its lease is over.
function old.row_of(name, bytes, running)
  local due = call('ZSCORE', old.DUE, name)
  local time = due or call('ZSCORE', running, name)
  local has_token = string.sub(bytes, 1, 8) ~= string.rep('\0', 8)
  return row(not due and (time or has_token) and RUNNING or DUE, time or partition.now, name, bytes)
end

function old.parked_row(name, item)
  return row(PARKED, partition.now, name, item)
end

-- An element of the list is a row but for its kind. One that is too short gives a row with no body.
function old.given_up_row(element)
  return string.char(GIVEN_UP) .. element .. string.rep('\0', 24 - #element)
end

function old.name_in(row_bytes)
  return string.sub(row_bytes, 10, 25)
end

return old
