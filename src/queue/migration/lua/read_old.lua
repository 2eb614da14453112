-- Reads what is left of a partition of release 1.1, and changes nothing.
--
--   request.action  "count" replies with the numbers that old_redis.c names, in its order
--                   "find" reads the entries and the parked items whose names are ARGV[2...]
--                   "page" reads the next entries of the state request.amount
--                   "scan" reads the next entries that are due or running, in no order
--   ARGV[2]         for "page" and "scan", the cursor from the last reply, or empty at first
--   reply           but for "count", the next cursor, which is empty at the end, and then rows
local entry = require('entry')
local partition = require('partition')
local old = require('old')

local call = partition.call
local PAGE = 256
local actions = {}

-- Returns how many of the sorted set's times have come and how many have not, and the earliest.
local function count_times(key)
  local past = call('ZCOUNT', key, '-inf', partition.now)
  local earliest = past > 0 and tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  return past, call('ZCARD', key) - past, math.max(earliest or partition.now, 0)
end

function actions.count(reply)
  local due, delayed, due_at = count_times(old.DUE)
  local expired, running, expired_at = count_times(old.running())
  local bytes = require('upkeep').measure({unpack(KEYS, 6)})
  for _, number in ipairs({
    due + expired, delayed, running, old.tally(), call('HLEN', old.PARKED),
    (partition.now - math.min(due_at, expired_at)) / 1000, bytes,
  }) do
    reply[#reply + 1] = number
  end
end

function actions.find(reply)
  local names, running = {unpack(ARGV, 2)}, old.running()
  local found = call('HMGET', old.ENTRIES, unpack(names))
  local parked = call('HMGET', old.PARKED, unpack(names))
  reply[2] = ''
  for i, name in ipairs(names) do
    if found[i] or parked[i] then
      reply[#reply + 1] =
        found[i] and old.row_of(name, found[i], running) or old.parked_row(name, parked[i])
    end
  end
end

local function scan(reply, key, make_row)
  local page = call('HSCAN', key, ARGV[2] == '' and '0' or ARGV[2], 'COUNT', PAGE)
  local running = old.running()
  reply[2] = page[1] == '0' and '' or page[1]
  for i = 1, #page[2], 2 do
    if page[2][i] ~= old.TALLY then
      reply[#reply + 1] = make_row(page[2][i], page[2][i + 1], running)
    end
  end
end

function actions.scan(reply)
  scan(reply, old.ENTRIES, old.row_of)
end

-- A page has all the entries that share its last time, so that time can be the cursor.
local function page_by_time(reply, key, from, to)
  from = ARGV[2] ~= '' and '(' .. ARGV[2] or from
  local last = call('ZRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', PAGE - 1, 1)[2]
  local found = call('ZRANGEBYSCORE', key, from, last or to, 'WITHSCORES')
  reply[2] = last or ''
  for i = 1, #found, 2 do
    reply[#reply + 1] =
      old.entry_row(key, found[i + 1], found[i], call('HGET', old.ENTRIES, found[i]))
  end
end

local function has_entry(name)
  for _, key in ipairs({old.ENTRIES, old.PARKED, partition.ENTRIES, partition.UNRECORDED}) do
    if call('HEXISTS', key, name) == 1 then
      return true
    end
  end
  return false
end

-- The list is short enough to be one page. An item's latest row counts, unless it has an entry.
local function list_given_up(reply)
  local latest, is_listed = {}, {}
  for _, element in ipairs(call('LRANGE', old.GIVEN_UP, 0, -1)) do
    local row = old.given_up_row(element)
    local name = old.name_in(row)
    latest[#latest + 1] = not is_listed[name] and not has_entry(name) and row or nil
    is_listed[name] = true
  end
  for i = #latest, 1, -1 do
    reply[#reply + 1] = latest[i]
  end
end

function actions.page(reply)
  local state, now = partition.request.amount, string.format('%d', partition.now)
  reply[2] = ''
  if state == entry.WAITING then
    page_by_time(reply, old.DUE, '-inf', now)
  elseif state == entry.DELAYED then
    page_by_time(reply, old.DUE, '(' .. now, 'inf')
  elseif state == entry.RUNNING then
    page_by_time(reply, old.running(), '-inf', 'inf')
  elseif state == entry.GIVEN_UP then
    list_given_up(reply)
  elseif state == entry.UNRECORDED then
    scan(reply, old.PARKED, old.parked_row)
  end
end

return old.run(function(reply)
  old.check_keys()
  actions[partition.request.action](reply)
end)
