-- Makes a partition's sorted sets anew from its entries: to repair it, to empty it, or to rank it
-- by another order. Each action is safe to repeat.
--
--   request.action  "reset" puts back every key that is lost, and empties the sorted sets. Other
--                   scripts then fail until the last page is done. ARGV[2] is the policy to use if
--                   the stored policy is lost. The reply has how many entries are lost, and whether
--                   the policy and the unrecorded items are.
--                   "empty" deletes the entries and the totals too, and so needs no pages.
--                   "page" indexes the next entries. ARGV[2] is the cursor from the last reply, or
--                   empty at first. The reply has the next cursor, which is empty at the end, and
--                   how many entries did not decode and were deleted.
local entry = require('entry')
local partition = require('partition')
local entries = require('entries')

local call = partition.call

-- The number of members besides the empty name, or nil if the key is missing or of another type.
local function size_of(command, key)
  local size = redis.pcall(command, key)
  return type(size) == 'number' and size > 0 and size - 1 or nil
end

local function save_state()
  call('HSET', partition.STATE, 'state', partition.encode_state(partition.state))
end

-- Deletes the records of the handles too. They take that for a rollback, and so offer again what
-- they remember.
local function replace_state(policy, state)
  call('UNLINK', partition.STATE)
  call('HSET', partition.STATE, '', partition.request.partitions, 'policy', policy, 'state', state)
end

local function replace_hash(key)
  call('UNLINK', key)
  call('HSET', key, '', '')
end

local function reset(is_emptying)
  local indexed =
    (size_of('ZCARD', partition.WAITING) or 0) + (size_of('ZCARD', partition.TIMED) or 0)
  local kept, unrecorded = size_of('HLEN', partition.ENTRIES), size_of('HLEN', partition.UNRECORDED)
  call('UNLINK', partition.WAITING, partition.TIMED)
  call('ZADD', partition.WAITING, 'inf', '')
  call('ZADD', partition.TIMED, 0, '')
  if is_emptying or not kept then
    replace_hash(partition.ENTRIES)
  end
  if is_emptying or not unrecorded then
    replace_hash(partition.UNRECORDED)
  end
  local has_state = pcall(partition.open)
  if not has_state then
    replace_state(ARGV[2], partition.encode_state(partition.new_state(0)))
    partition.open()
  end
  local state, lost = partition.state, math.max(indexed - (kept or 0), 0)
  state.ranked_by = is_emptying and partition.order or 0
  if is_emptying then
    state.offered, state.refused, state.dropped, state.done, state.failed, state.given_up =
      0, 0, 0, 0, 0, 0
  elseif lost > 0 or not kept then
    replace_state(partition.policy, '')
  end
  save_state()
  return {partition.header(0, 0), lost, has_state and 0 or 1, unrecorded and 0 or 1}
end

local function index_page()
  partition.begin_writing(false)
  partition.open()
  local page = call('HSCAN', partition.ENTRIES, ARGV[2] == '' and '0' or ARGV[2], 'COUNT', 128)
  local damaged = 0
  for i = 1, #page[2], 2 do
    local name = page[2][i]
    local is_sound, e = pcall(entry.verify, page[2][i + 1])
    if is_sound and #name == 16 then
      entries.put(name, entries.found(name, e))
    elseif name ~= '' then
      damaged = damaged + call('HDEL', partition.ENTRIES, name)
    end
  end
  entries.flush()
  if page[1] == '0' then
    partition.state.ranked_by = partition.order
    save_state()
  end
  return {partition.header(0, 0), page[1] == '0' and '' or page[1], damaged}
end

return partition.protect(function()
  local action = partition.request.action
  return action == 'page' and index_page() or reset(action == 'empty')
end)
