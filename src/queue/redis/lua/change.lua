-- Changes entries that are there.
--
--   request.action  one of the names in actions.lua
--   request.amount  for "retry" and "remove", the public states to act on
--   ARGV[2...]      for each entry: its name, a token, 13 unused bytes, and for "keep" a body
--   reply           a letter for each entry: Y if it was changed, or else B
local partition = require('partition')

return partition.write(false, function(reply)
  reply[2] = require('actions')(partition.names_in_arguments())
  return reply[2]
end, function(reply, letters)
  reply[2] = letters
end)
