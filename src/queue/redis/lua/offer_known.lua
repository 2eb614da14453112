-- Offers an item that may have an entry, whose bytes are then `stored`, or that is to be delayed.
-- Returns its letter, as offer.lua has them. The caller flushes the entries.
local entries = require('entries')
local entry = require('entry')
local format = require('format')
local partition = require('partition')

return function(name, stored, body, forced, priority, delay_ms, has_room)
  local e = entries.get(name) or stored and entries.found(name, entry.decode(stored))
  local is_resting = e and e.state == entry.GIVEN_UP and partition.is_hottest and forced == 0 and
    partition.now < e.time + entries.REST
  if e and e.state == entry.UNRECORDED and forced == 0 then
    return 'O'
  elseif e and (e.state < entry.GIVEN_UP or is_resting) then
    entry.add_sighting(e, body, partition.now)
    e.forced, e.priority = math.max(e.forced, forced), math.max(e.priority, priority)
    if forced == 1 and e.state == entry.RUNNING then
      e.again, e.heard = true, partition.now + 1000 * delay_ms
    end
    entries.put(name, e)
    return 'B'
  elseif not has_room then
    return 'S'
  end
  local now = partition.stamp()
  e = entry.decode(format.new_entry(body, now, forced, priority))
  entry.make_due(e, now + 1000 * delay_ms, now)
  entries.put(name, e)
  return 'N'
end
