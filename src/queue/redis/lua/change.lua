-- Changes entries that are there.
--
--   request.action  one of the names in actions.lua
--   request.amount  for "retry" and "remove", the public states to act on
--   ARGV[2...]      for each entry: its name, a token, 13 unused bytes, and for "keep" a body
--   reply           a letter for each entry: Y if it was changed, or else B
local partition = require('partition')

-- Nearly every entry that is done was running. Unless it may be forced, it need not be read.
local function finish_running(names)
  local removed = partition.call('ZREM', partition.TIMED, unpack(names))
  if removed == #names then
    partition.call('HDEL', partition.ENTRIES, unpack(names))
    partition.state.done = partition.state.done + removed
  end
  return removed == #names
end

return partition.write(false, function(reply)
  local names = partition.names_in_arguments()
  local is_finished = partition.request.action == 'done' and partition.state.has_forced == 0 and
    finish_running(names)
  reply[2] = is_finished and string.rep('Y', #names) or require('actions')(names)
  return reply[2]
end, function(reply, letters)
  reply[2] = letters
end)
