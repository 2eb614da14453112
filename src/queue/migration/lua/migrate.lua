-- Moves a partition of release 1.1 to the current keys, which create.lua has made. Every action is
-- safe to repeat, and to run late.
--
--   request.amount  an sn_migration_mode
--   request.action  "fence" shuts the old workers out. The reply says whether keys were damaged.
--                   "next" replies with a word, with how many rows it has deleted for their names,
--                   and then with rows. The word is "ended" if nothing is left, "busy" if another
--                   worker is at it, "undone" if a rollback has removed the fence, or else the
--                   action that moves those rows.
--                   "entries", "parked" and "given-up" move rows. ARGV[2...] each have a name, and
--                   then the current entry with Unix times, or nothing if the row is damaged.
local index = require('index')
local partition = require('partition')
local entries = require('entries')
local old = require('old')

local call, request = partition.call, partition.request
local KEEP_ALL, KEEP_NONE = 0, 2
local PAGE, PAGE_BYTES = 512, 128 * 1024
local TURN = 200e3 -- how long other workers leave a page to the worker that has read it

-- ---- Beginning ----

-- Returns whether any key had to be deleted for its type.
local function delete_foreign_keys()
  local has_deleted = false
  for key, command in pairs({[old.ENTRIES] = 'HLEN', [old.DUE] = 'ZCARD', [old.PARKED] = 'HLEN',
                             [old.running()] = 'ZCARD', [old.GIVEN_UP] = 'LLEN'}) do
    if type(redis.pcall(command, key)) ~= 'number' then
      has_deleted = call('UNLINK', key) > 0
    end
  end
  return has_deleted
end

local function fence(reply)
  reply[2] = 0
  if request.amount == KEEP_ALL then
    old.check_keys()
  elseif request.amount == KEEP_NONE then
    call('UNLINK', old.ENTRIES, old.DUE, old.running(), old.PARKED, old.GIVEN_UP)
  elseif delete_foreign_keys() or not old.keys_agree() then
    reply[2] = 1
  end
  if not old.stage() then
    call('ZUNIONSTORE', old.LEASES, 1, old.FENCE)
    call('UNLINK', old.FENCE)
    call('HSET', old.FENCE, 'stage', 'fenced')
  end
end

-- ---- Reading the next rows ----

-- Returns whether the page has room for more.
local function append(reply, row)
  reply[#reply + 1], reply.bytes = row, (reply.bytes or 0) + #row
  return reply.bytes < PAGE_BYTES
end

-- Returns whether the name is sound. A row with any other name cannot be sent, and is deleted here.
local function vet_name(reply, name, command, key)
  if #name ~= 16 then
    assert(request.amount ~= KEEP_ALL)
    reply[3] = reply[3] + call(command, key, name)
  end
  return #name == 16
end

local function read_earliest(reply, key)
  local found = call('ZRANGE', key, 0, PAGE - 1, 'WITHSCORES')
  for i = 1, #found, 2 do
    local name, time = found[i], found[i + 1]
    if vet_name(reply, name, 'ZREM', key) and
      not append(reply, old.entry_row(key, time, name, call('HGET', old.ENTRIES, name))) then
      return
    end
  end
end

-- The scan goes round the hash until that is empty, so it may leave out part of a page.
local function read_any(reply, key, make_row)
  local page = call('HSCAN', key, call('HGET', old.FENCE, 'cursor') or 0, 'COUNT', PAGE / 2)
  call('HSET', old.FENCE, 'cursor', page[1])
  for i = 1, math.min(#page[2], 2 * PAGE), 2 do
    local name = page[2][i]
    if (name ~= old.TALLY or key == old.PARKED) and vet_name(reply, name, 'HDEL', key) and
      not append(reply, make_row(name, page[2][i + 1], old.LEASES)) then
      return
    end
  end
end

local function read_given_up(reply)
  for _, element in ipairs(call('LRANGE', old.GIVEN_UP, 0, PAGE - 1)) do
    if not append(reply, old.given_up_row(element)) then
      return
    end
  end
end

-- Only now is the current partition whole, so that other scripts can use it.
local function finish()
  partition.open()
  local state = partition.state
  state.given_up, state.ranked_by = state.given_up + old.tally(), partition.order
  call('HSET', partition.STATE, 'state', partition.encode_state(state))
  call('UNLINK', old.ENTRIES, old.FENCE)
  call('HSET', old.FENCE, 'stage', 'moved')
end

-- Workers that moved the same rows would do no harm, but they would multiply the server's load.
local function take_turn()
  local holder, since = unpack(call('HMGET', old.FENCE, 'holder', 'since'))
  if holder and holder ~= request.handle and math.abs(partition.now - since) < TURN then
    return false
  end
  call('HSET', old.FENCE, 'stage', 'moving', 'holder', request.handle, 'since', partition.now)
  return true
end

-- The given-up rows come last, so that they can give way to the entries of the same items.
local function read_next(reply)
  reply[2], reply[3] = 'entries', 0
  if old.stage() == 'moved' then
    reply[2] = 'ended'
  elseif not take_turn() then
    reply[2] = 'busy'
  elseif call('ZCARD', old.LEASES) > 0 then
    read_earliest(reply, old.LEASES)
  elseif call('ZCARD', old.DUE) > 0 then
    read_earliest(reply, old.DUE)
  elseif old.count_entries() > 0 then -- a sorted set has been lost
    if request.amount == KEEP_ALL then
      old.check_keys()
    end
    read_any(reply, old.ENTRIES, old.row_of)
  elseif call('HLEN', old.PARKED) > 0 then
    reply[2] = 'parked'
    read_any(reply, old.PARKED, old.parked_row)
  elseif call('LLEN', old.GIVEN_UP) > 0 then
    reply[2] = 'given-up'
    read_given_up(reply)
  else
    reply[2] = 'ended'
    finish()
  end
end

-- ---- Moving them ----

-- Returns whether the row was still there. Another worker may have moved it, and its entry may
-- even be done by now.
local function remove_row(name)
  if request.action ~= 'given-up' then
    return call('HDEL', request.action == 'parked' and old.PARKED or old.ENTRIES, name) == 1
  end
  local first = call('LINDEX', old.GIVEN_UP, 0)
  return first and old.name_in(old.given_up_row(first)) == name and call('LPOP', old.GIVEN_UP)
end

-- A script is not undone when it fails, so everything that may fail comes before the first removal.
local function move_rows()
  partition.open()
  local names = partition.names_in_arguments()
  entries.load(names)
  index.count_unfinished() -- this fails on a sorted set of another type
  if request.action == 'entries' then
    call('ZREM', old.DUE, unpack(names))
    call('ZREM', old.LEASES, unpack(names))
  end
  for i, name in ipairs(names) do
    if remove_row(name) and #ARGV[i + 1] > 16 and not entries.get(name) then
      entries.import(name, string.sub(ARGV[i + 1], 17))
    end
  end
  entries.flush()
end

return old.run(function(reply)
  partition.begin_writing(false)
  if request.action == 'fence' then
    fence(reply)
  elseif not old.stage() then
    reply[2], reply[3] = 'undone', 0
  elseif request.action == 'next' then
    read_next(reply)
  else
    move_rows()
  end
end)
