-- Makes a partition's sorted sets anew from its entries: to repair it, to empty it, or to rank it
-- by another order. Each action is safe to repeat.
--
--   request.action  "reset" puts back every key that is lost, and empties the sorted sets. Other
--                   scripts then fail until the last page is done. ARGV[2] is the policy to use if
--                   the stored policy is lost. The reply has how many entries are lost at least,
--                   whether it may be more, and whether the policy and the unrecorded items are.
--                   "empty" deletes the entries and the totals too, and so needs no pages.
--                   "page" indexes the next entries, and "unrecorded" checks the next of those.
--                   ARGV[2] is the cursor from the last reply, or empty at first. The reply has the
--                   next cursor, which is empty at the end, and how many entries did not decode and
--                   were deleted.
local entry = require('entry')
local partition = require('partition')
local entries = require('entries')
local upkeep = require('upkeep')

local call = partition.call

-- The number of members besides the empty name, or nil if the key is missing or of another type.
local function size_of(command, key)
  local size = redis.pcall(command, key)
  return type(size) == 'number' and size > 0 and size - 1 or nil
end

local function save_state()
  call('HSET', partition.STATE, 'state', partition.encode_state(partition.state))
end

-- The records of the handles go with the old state. They count as expired, so that no handle takes
-- this for a rollback.
local function replace_state()
  local has_policy, policy =
    pcall(upkeep.verify_policy, redis.pcall('HGET', partition.STATE, 'policy'))
  local state = upkeep.new_state(0)
  state.swept = state.last + partition.HANDLE_LIFE
  call('UNLINK', partition.STATE)
  call('HSET', partition.STATE, '', partition.request.partitions, 'policy',
       has_policy and policy or ARGV[2], 'state', partition.encode_state(state))
end

local function replace_hash(key)
  call('UNLINK', key)
  call('HSET', key, '', '')
end

local function reset(is_emptying)
  local waiting, timed = size_of('ZCARD', partition.WAITING), size_of('ZCARD', partition.TIMED)
  local kept, unrecorded = size_of('HLEN', partition.ENTRIES), size_of('HLEN', partition.UNRECORDED)
  call('UNLINK', partition.WAITING, partition.TIMED)
  call('ZADD', partition.WAITING, 'inf', '')
  call('ZADD', partition.TIMED, 0, upkeep.LONG_MEMBER)
  if is_emptying or not kept then
    replace_hash(partition.ENTRIES)
  end
  if is_emptying or not unrecorded then
    replace_hash(partition.UNRECORDED)
  end
  local has_state = pcall(function()
    partition.open()
    upkeep.verify_policy(partition.policy)
    upkeep.verify_state(partition.state)
  end)
  if not has_state then
    replace_state()
    partition.open()
  end
  local state = partition.state
  state.ranked_by = is_emptying and partition.order or 0
  if is_emptying then
    state.offered, state.refused, state.dropped, state.done, state.failed, state.given_up =
      0, 0, 0, 0, 0, 0
  elseif not kept then
    state.lost_at = partition.now -- which has the handles offer again what they remember
  end
  save_state()
  return {partition.header(), math.max((waiting or 0) + (timed or 0) - (kept or 0), 0),
          (kept or waiting and timed) and 0 or 1, has_state and 0 or 1, unrecorded and 0 or 1}
end

local function read_page(key)
  partition.begin_writing(false)
  partition.open()
  local page = call('HSCAN', key, ARGV[2] == '' and '0' or ARGV[2], 'COUNT', 128)
  local is_unrecorded, damaged = key == partition.UNRECORDED, 0
  for i = 1, #page[2], 2 do
    local name = page[2][i]
    local is_sound, e = pcall(entry.verify, page[2][i + 1])
    if not is_sound or #name ~= 16 or (e.state == entry.UNRECORDED) ~= is_unrecorded then
      damaged = damaged + (name ~= '' and call('HDEL', key, name) or 0)
    elseif not is_unrecorded then
      entries.put(name, entries.found(name, e))
    end
  end
  entries.flush()
  if page[1] == '0' and not is_unrecorded then
    partition.state.ranked_by = partition.order
  end
  save_state()
  return {partition.header(), page[1] == '0' and '' or page[1], damaged}
end

return partition.protect(function()
  local action = partition.request.action
  if action == 'reset' or action == 'empty' then
    return reset(action == 'empty')
  end
  return read_page(action == 'page' and partition.ENTRIES or partition.UNRECORDED)
end)
