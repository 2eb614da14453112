-- Makes one key of a partition, unless it is there. A script on a single key runs even while its
-- slot migrates.
--
--   KEYS            the key
--   request.amount  its position among the partition's keys, from 0
--   ARGV[2]         the policy
local partition = require('partition')

local call, key = partition.call, KEYS[1]
local STATE, WAITING, TIMED = 0, 2, 3 -- positions; the other two keys are plain hashes

return partition.protect(function()
  local position = partition.request.amount
  if position == WAITING then
    call('ZADD', key, 'NX', 'inf', '')
  elseif position == TIMED then
    call('ZADD', key, 'NX', 0, require('upkeep').LONG_MEMBER)
  elseif position ~= STATE then
    call('HSETNX', key, '', '')
  elseif call('EXISTS', key) == 0 then
    partition.use_policy(ARGV[2])
    local ranked_by = partition.request.is_migration and 0 or partition.order -- 0 is not whole
    call('HSET', key, '', partition.request.partitions, 'policy', ARGV[2], 'state',
         partition.encode_state(require('upkeep').new_state(ranked_by)))
  end
  return {}
end)
