-- Stores what another queue had, or a new policy.
--
--   request.action  "entries": ARGV[2...] are entries, each after its name, with Unix times
--                   "totals": ARGV[2] has the six totals
--                   "policy": ARGV[2] has the policy's fields, each 0 if it is to stay
--   reply           whether the waiting entries are ranked by another order than the policy's
local partition = require('partition')
local entries = require('entries')

local actions = {}

function actions.entries()
  local names = partition.names_in_arguments()
  entries.load(names)
  for i, name in ipairs(names) do
    entries.import(name, string.sub(ARGV[i + 1], 17))
  end
  entries.flush()
end

function actions.totals()
  local s = partition.state
  s.offered, s.refused, s.dropped, s.done, s.failed, s.given_up = struct.unpack('>dddddd', ARGV[2])
end

function actions.policy()
  local fields = {}
  for at = 1, #partition.policy, 8 do
    local source = struct.unpack('>d', ARGV[2], at) > 0 and ARGV[2] or partition.policy
    fields[#fields + 1] = string.sub(source, at, at + 7)
  end
  require('upkeep').store_policy(table.concat(fields),
                                 math.max(partition.state.policy_set_at + 1, partition.now))
  partition.use_policy(partition.policy)
end

local function answer(reply)
  reply[2] = partition.state.ranked_by ~= partition.order and 1 or 0
  return ''
end

return partition.write(partition.request.action == 'entries', function(reply)
  actions[partition.request.action]()
  return answer(reply)
end, answer)
