-- Makes one key of a partition, unless it is there. A script on a single key runs even while its
-- slot migrates.
--
--   KEYS            the key
--   request.amount  its position among the partition's keys, from 0
--   ARGV[2]         the policy
local partition = require('partition')

local call, key = partition.call, KEYS[1]

return partition.protect(function()
  local position = partition.request.amount
  if position == 2 or position == 3 then
    call('ZADD', key, 'NX', position == 2 and 'inf' or 0, '')
  elseif position > 0 then
    call('HSETNX', key, '', '')
  elseif call('EXISTS', key) == 0 then
    partition.use_policy(ARGV[2])
    local ranked_by = partition.request.is_migration and 0 or partition.order -- 0 is not whole
    call('HSET', key, '', partition.request.partitions, 'policy', ARGV[2], 'state',
         partition.encode_state(partition.new_state(ranked_by)))
  end
  return {}
end)
