-- Reads entries.
--
--   request.action  "find" for the entries whose names start ARGV[2...]
--                   "page" for the next entries of the state request.amount, in order
--                   "scan" for the next entries of any state but unrecorded, in no order
--   ARGV[2]         for "page" and "scan", the cursor from the last reply, or empty at first
--   reply           the next cursor, which is empty at the end, and then each entry after its name
local format = require('format')
local index = require('index')
local partition = require('partition')

local call = partition.call
local PAGE = 128

-- Returns how many of the names have an entry in the hash.
local function append_entries(reply, key, names)
  local before = #reply
  for i, bytes in ipairs(#names > 0 and call('HMGET', key, unpack(names)) or {}) do
    if bytes then
      reply[#reply + 1] = names[i] .. bytes
    end
  end
  return #reply - before
end

local function scan(reply, key)
  local page = call('HSCAN', key, ARGV[2] == '' and '0' or ARGV[2], 'COUNT', PAGE)
  reply[2] = page[1] == '0' and '' or page[1]
  for i = 1, #page[2], 2 do
    if page[2][i] ~= '' then
      reply[#reply + 1] = page[2][i] .. page[2][i + 1]
    end
  end
end

-- Lua's own comparison goes by the server's locale, and a sorted set's by bytes.
local function is_before(first, second)
  for at = 1, #first do
    local a, b = string.byte(first, at), string.byte(second, at) or -1
    if a ~= b then
      return a < b
    end
  end
  return #first < #second
end

-- A cursor is the score and the member that came last, which may be gone by now. Many members can
-- have that score, so this searches among them for the position of the next.
local function position_after(key, cursor)
  local score, member = struct.unpack('>d', cursor), string.sub(cursor, 9)
  local low = call('ZCOUNT', key, '-inf', string.format('(%d', score))
  local high = call('ZCOUNT', key, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_before(member, call('ZRANGE', key, middle, middle)[1]) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

local function page(reply, state)
  local key, first, stop = partition.WAITING, 0, call('ZCARD', partition.WAITING) - 1
  if state ~= format.WAITING then
    key, first = partition.TIMED, index.count(format.WAITING, state - 1)
    stop = first + index.count(state, state)
  end
  first = ARGV[2] ~= '' and position_after(key, ARGV[2]) or first
  local last = math.min(first + PAGE, stop) - 1
  local found, members = first <= last and call('ZRANGE', key, first, last, 'WITHSCORES') or {}, {}
  for i = 1, #found, 2 do
    members[#members + 1] = found[i]
  end
  reply[2] = last + 1 < stop and struct.pack('>d', found[#found]) .. members[#members] or ''
  append_entries(reply, partition.ENTRIES,
                 state == format.WAITING and format.names_of(members) or members)
end

return partition.read(function(reply)
  local action, state = partition.request.action, partition.request.amount
  if action == 'find' then
    local names = partition.names_in_arguments()
    reply[2] = ''
    if append_entries(reply, partition.ENTRIES, names) < #names then
      append_entries(reply, partition.UNRECORDED, names)
    end
  elseif action == 'scan' then
    scan(reply, partition.ENTRIES)
  elseif state == format.UNRECORDED then
    scan(reply, partition.UNRECORDED)
  else
    page(reply, state)
  end
end)
