-- Drops the coldest entries of a partition that has `size` unfinished ones, under the order
-- "hottest". Returns how many it has then.
local format = require('format')
local index = require('index')
local partition = require('partition')

local call, request = partition.call, partition.request
local MORE_DROPPED = 128 -- how fast a queue shrinks to a bound that was lowered

local function drop(key, members, names)
  if #members > 0 then
    call('ZREM', key, unpack(members))
    call('HDEL', partition.ENTRIES, unpack(names))
    partition.state.dropped = partition.state.dropped + #members
  end
  return #members
end

-- A partition may keep its even share of the bound, and more if the others leave room. Delayed
-- entries may fill only half of that, or they would leave no room for what can be taken now.
return function(size)
  local share =
    math.floor((request.max_waiting + request.partitions - 1 - request.number) / request.partitions)
  local bound = math.max(share, request.max_waiting - request.amount)
  local excess = math.min(size - bound, #ARGV + MORE_DROPPED)
  if excess <= 0 then
    return size
  end
  local delayed =
    math.min(excess, index.count(format.DELAYED, format.DELAYED) - math.ceil(bound / 2))
  if delayed > 0 then
    local names = call('ZREVRANGEBYSCORE', partition.TIMED, format.score(format.DELAYED),
                       format.score(format.DELAYED, 0), 'LIMIT', 0, delayed)
    size, excess = size - drop(partition.TIMED, names, names), excess - delayed
  end
  local members = call('ZREVRANGE', partition.WAITING, 1, excess)
  return size - drop(partition.WAITING, members, format.names_of(members))
end
