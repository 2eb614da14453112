/* The text of the queue's Lua scripts. docs/format.md describes the five keys, and entry.h the
 * bytes of an entry. Times are in microseconds.
 *
 * A script that changes entries gets the retry policy in ARGV[1] to ARGV[4]: the attempts, the
 * back-off, the lease, and how many given-up entries to keep listed. Then comes one string for each
 * entry: its hash (16 bytes), a token (8 bytes) and any further bytes. The script answers with a
 * letter for each entry: N for new, O for old, B for busy, Y for yours or S for skipped. */
#include "queue/redis/scripts.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>

const char *const sn_script_keys[SN_SCRIPT_KEYS] = {"entries", "due", "running", "parked",
                                                    "given-up"};

// clang-format off
/* Names the keys, and reads the server's clock. */
#define KEYS \
    "local entries, due, running, parked, given_up = unpack(KEYS)\n" \
    "local call, pack, read = redis.call, struct.pack, struct.unpack\n" \
    "local time = call('TIME')\n" \
    "local now = time[1] * 1000000 + time[2]\n"

/* Begins a script with a write that changes nothing, so that a server which takes no writes refuses
 * it with its usual error. GROWS uses a command that is refused at maxmemory. DRAINS uses a command
 * that frees memory, after which Redis lets the rest of the script write, so that a full server can
 * be drained. */
#define WRITES(command) KEYS \
    "local first = redis.pcall(" command ")\n" \
    "if type(first) == 'table' then return first end\n"
#define GROWS WRITES("'ZADD', due, 'XX', 0, ''")
#define DRAINS WRITES("'ZREM', running, ''")

/* Reads the retry policy, and defines three functions. `after` gives the position after a sighting.
 * `stop` ends an attempt, as sn_entry_end_attempt does. `fail` gives an entry up, or makes it due
 * after its back-off. */
#define POLICY \
    "local attempts, backoff, lease, kept = ARGV[1] + 0, ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0\n" \
    "local lost = {err = 'NOENTRY'}\n" \
    "local function after(entry, at) return at + 3 + read('>I2', entry, at + 1) end\n" \
    "local function stop(entry, counted)\n" \
    "  local at, parts = 15, {pack('>I4I4I2', 0, 0, read('>I2', entry, 9) - 1 + counted), entry:sub(11, 14)}\n" \
    "  while at <= #entry do\n" \
    "    local state, stop_at = entry:byte(at), after(entry, at)\n" \
    "    parts[#parts + 1] = string.char(state == 2 and counted or state) .. entry:sub(at + 1, stop_at - 1)\n" \
    "    at = stop_at\n" \
    "  end\n" \
    "  return table.concat(parts)\n" \
    "end\n" \
    "local function fail(hash, entry, at)\n" \
    "  local made = read('>I2', entry, 9)\n" \
    "  call('ZREM', running, hash)\n" \
    "  if made >= attempts then\n" \
    "    call('HDEL', entries, hash)\n" \
    "    call('HINCRBY', entries, 'given up', 1)\n" \
    "    call('LPUSH', given_up, pack('>d', at) .. hash .. entry:sub(18, after(entry, 15) - 1))\n" \
    "    call('LTRIM', given_up, 0, kept - 1)\n" \
    "  else\n" \
    "    local chance = (hash:byte(16) + entry:byte(8)) % 256\n" \
    "    local wait = math.min(backoff * 2 ^ (made - 1), 3.16224e15) * (1 + chance / 1024)\n" \
    "    call('HSET', entries, hash, stop(entry, 1))\n" \
    "    call('ZADD', due, math.floor(at + wait), hash)\n" \
    "  end\n" \
    "end\n"

/* A script that does `action` for each entry that still has the caller's token. It answers Y for
 * those entries, and B for the others. */
#define IF_HELD(action) DRAINS POLICY \
    "local answers = {}\n" \
    "for i = 5, #ARGV do\n" \
    "  local hash = ARGV[i]:sub(1, 16)\n" \
    "  local entry = call('HGET', entries, hash)\n" \
    "  local held = entry and entry:sub(1, 8) == ARGV[i]:sub(17, 24)\n" \
    "  if held then " action " end\n" \
    "  answers[i - 4] = held and 'Y' or 'B'\n" \
    "end\n" \
    "return table.concat(answers)\n"

/* Removes the entries, and any parked items with the same hashes. */
#define REMOVE \
    "local hashes = {}\n" \
    "for i = 5, #ARGV do hashes[i - 4] = ARGV[i]:sub(1, 16) end\n" \
    "call('HDEL', entries, unpack(hashes))\n" \
    "if call('ZREM', running, unpack(hashes)) < #hashes then\n" \
    "  call('ZREM', due, unpack(hashes))\n" \
    "  call('HDEL', parked, unpack(hashes))\n" \
    "end\n"

static const char *const texts[SN_SCRIPTS] = {
    /* ARGV[1] is the most entries that the partition may have, instead of the attempts. The reply
     * is the letters and the partition's number of entries. */
    [SN_SCRIPT_OFFER] = GROWS
    "local size = call('ZCARD', due) + call('ZCARD', running)\n"
    "local bound, any_parked = ARGV[1] + 0, call('EXISTS', parked) == 1\n"
    "local hashes, answers, changed, values, fresh = {}, {}, {}, {}, {}\n"
    "for i = 5, #ARGV do hashes[i - 4] = ARGV[i]:sub(1, 16) end\n"
    "local found = call('HMGET', entries, unpack(hashes))\n"
    "for i, hash in ipairs(hashes) do\n"
    "  local entry, sighting = changed[hash] or found[i], ARGV[i + 4]:sub(25)\n"
    "  if entry then\n"
    "    local at, state, others = 15, '\\0', {}\n"
    "    while at <= #entry do\n"
    "      local stop_at = at + 3 + read('>I2', entry, at + 1)\n"
    "      if entry:sub(at + 1, stop_at - 1) == sighting:sub(2) then\n"
    "        state = entry:sub(at, at)\n"
    "      elseif #others < 3 then\n"
    "        others[#others + 1] = entry:sub(at, stop_at - 1)\n"
    "      end\n"
    "      at = stop_at\n"
    "    end\n"
    "    local count = pack('>I4', math.min(read('>I4', entry, 11) + 1, 2 ^ 32 - 1))\n"
    "    changed[hash] = entry:sub(1, 10) .. count .. state .. sighting:sub(2) .. table.concat(others)\n"
    "    answers[i] = 'B'\n"
    "  elseif any_parked and call('HEXISTS', parked, hash) == 1 then\n"
    "    answers[i] = 'O'\n"
    "  elseif size < bound then\n"
    "    changed[hash] = '\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\1' .. sighting\n"
    "    fresh[#fresh + 1] = string.format('%d', now - #hashes + i)\n"
    "    fresh[#fresh + 1] = hash\n"
    "    size, answers[i] = size + 1, 'N'\n"
    "  else\n"
    "    answers[i] = 'S'\n"
    "  end\n"
    "end\n"
    "for hash, entry in pairs(changed) do\n"
    "  values[#values + 1] = hash\n"
    "  values[#values + 1] = entry\n"
    "end\n"
    "if #values > 0 then call('HSET', entries, unpack(values)) end\n"
    "if #fresh > 0 then call('ZADD', due, unpack(fresh)) end\n"
    "return {table.concat(answers), size}\n",

    [SN_SCRIPT_EXTEND] = IF_HELD("call('ZADD', running, now + lease, hash)"),

    [SN_SCRIPT_FAIL] = IF_HELD("fail(hash, entry, now + i)"),

    [SN_SCRIPT_PUT_BACK] = IF_HELD(
    "call('ZREM', running, hash)\n"
    "call('HSET', entries, hash, stop(entry, 0))\n"
    "call('ZADD', due, now, hash)\n"),

    [SN_SCRIPT_REMOVE] = DRAINS REMOVE
    "return string.rep('Y', #hashes)\n",

    [SN_SCRIPT_PARK] = DRAINS REMOVE
    "for i, hash in ipairs(hashes) do call('HSET', parked, hash, ARGV[i + 4]:sub(25)) end\n"
    "return string.rep('Y', #hashes)\n",

    /* After the retry policy come a token, the most tasks to take, and whether an earlier try of
     * this call may have run. If that try ran, its entries have the token and are among the last to
     * have been leased, so they are handed out again. Otherwise the script fails up to 128 tasks
     * whose leases have expired, and takes entries that are due. The reply says whether any item is
     * parked, and then has each task's attempts, sightings and body. */
    [SN_SCRIPT_TAKE] = DRAINS POLICY
    "local token, most = ARGV[5], ARGV[6] + 0\n"
    "local tasks = {call('EXISTS', parked)}\n"
    "local function find(entry, state)\n"
    "  local at = 15\n"
    "  while at <= #entry and entry:byte(at) ~= state do at = after(entry, at) end\n"
    "  return at <= #entry and at\n"
    "end\n"
    "local function hand_out(entry, at)\n"
    "  tasks[#tasks + 1] = entry:sub(9, 14) .. entry:sub(at + 3, after(entry, at) - 1)\n"
    "end\n"
    "if ARGV[7] == '1' then\n"
    "  for _, hash in ipairs(call('ZREVRANGE', running, 0, 2047)) do\n"
    "    local entry = call('HGET', entries, hash)\n"
    "    if entry and entry:sub(1, 8) == token and #tasks <= most then\n"
    "      call('ZADD', running, now + lease, hash)\n"
    "      hand_out(entry, find(entry, 2) or 15)\n"
    "    end\n"
    "  end\n"
    "  if #tasks > 1 then return tasks end\n"
    "end\n"
    "local late = call('ZRANGEBYSCORE', running, '-inf', now, 'WITHSCORES', 'LIMIT', 0, 128)\n"
    "for i = 1, #late, 2 do\n"
    "  local entry = call('HGET', entries, late[i])\n"
    "  if not entry then return lost end\n"
    "  fail(late[i], entry, late[i + 1] + 0)\n"
    "end\n"
    "local hashes = call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, most)\n"
    "if #hashes == 0 then return tasks end\n"
    "local values, leases, ends = {}, {}, string.format('%d', now + lease)\n"
    "for i, entry in ipairs(call('HMGET', entries, unpack(hashes))) do\n"
    "  if not entry then return lost end\n"
    "  local at, head = find(entry, 0), token .. pack('>I2', read('>I2', entry, 9) + 1)\n"
    "  entry = at and head .. entry:sub(11, at - 1) .. '\\2' .. entry:sub(at + 1) or head .. entry:sub(11)\n"
    "  hand_out(entry, at or 15)\n"
    "  values[2 * i - 1], values[2 * i] = hashes[i], entry\n"
    "  leases[2 * i - 1], leases[2 * i] = ends, hashes[i]\n"
    "end\n"
    "call('HSET', entries, unpack(values))\n"
    "call('ZADD', running, unpack(leases))\n"
    "call('ZREMRANGEBYRANK', due, 0, #hashes - 1)\n"
    "return tasks\n",

    /* The reply has the numbers of seen_queue_info, and then the keys' memory in bytes, which is
     * measured only if there is an argument. A task whose lease has expired counts as waiting. */
    [SN_SCRIPT_COUNT] = KEYS
    "local ready, late = call('ZCOUNT', due, '-inf', now), call('ZCOUNT', running, '-inf', now)\n"
    "local oldest, bytes = now, 0\n"
    "for key, count in pairs({[due] = ready, [running] = late}) do\n"
    "  if count > 0 then oldest = math.min(oldest, call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) end\n"
    "end\n"
    "for i = 1, #KEYS * #ARGV do\n"
    "  bytes = bytes + (tonumber(redis.pcall('MEMORY', 'USAGE', KEYS[i], 'SAMPLES', 64)) or 0)\n"
    "end\n"
    "return {ready + late, call('ZCARD', due) - ready, call('ZCARD', running) - late,\n"
    "  (call('HGET', entries, 'given up') or 0) + 0, call('HLEN', parked), now - oldest, bytes}\n",

    /* The arguments are a kind of row and an HSCAN cursor. The reply is the next cursor and then
     * rows, each of which is a kind, a time, a hash and bytes. */
    [SN_SCRIPT_LIST] = KEYS
    "local rows = {'0'}\n"
    "if ARGV[1] == '3' then\n"
    "  for _, row in ipairs(call('LRANGE', given_up, 0, -1)) do rows[#rows + 1] = '\\3' .. row end\n"
    "  rows[#rows + 1] = '\\4' .. pack('>dddd', call('HGET', entries, 'given up') or 0, 0, 0, 0)\n"
    "  return rows\n"
    "end\n"
    "local page = call('HSCAN', ARGV[1] == '2' and parked or entries, ARGV[2], 'COUNT', 128)\n"
    "rows[1] = page[1]\n"
    "for i = 1, #page[2], 2 do\n"
    "  local hash, kind, at = page[2][i], '\\2', 0\n"
    "  if ARGV[1] ~= '2' then\n"
    "    at = call('ZSCORE', due, hash)\n"
    "    kind, at = at and '\\0' or '\\1', at or call('ZSCORE', running, hash)\n"
    "  end\n"
    "  if at then rows[#rows + 1] = kind .. pack('>d', at) .. hash .. page[2][i + 1] end\n"
    "end\n"
    "return rows\n",

    /* Stores rows in the form that SN_SCRIPT_LIST gives. Given-up rows must come oldest first. */
    [SN_SCRIPT_PUT] = GROWS
    "for i = 5, #ARGV do\n"
    "  local row = ARGV[i]\n"
    "  local kind, at, hash = row:byte(1), read('>d', row, 2), row:sub(10, 25)\n"
    "  if kind == 4 then\n"
    "    call('HSET', entries, 'given up', at)\n"
    "  elseif kind == 3 then\n"
    "    call('LPUSH', given_up, row:sub(2))\n"
    "  else\n"
    "    call('ZREM', due, hash)\n"
    "    call('ZREM', running, hash)\n"
    "    call('HDEL', entries, hash)\n"
    "    call('HSET', kind == 2 and parked or entries, hash, row:sub(26))\n"
    "    if kind < 2 then call('ZADD', kind == 0 and due or running, at, hash) end\n"
    "  end\n"
    "end\n"
    "return string.rep('Y', #ARGV - 4)\n",

    [SN_SCRIPT_EMPTY] = "return redis.pcall('UNLINK', unpack(KEYS))\n"};
// clang-format on

static char digests[SN_SCRIPTS][41];

/* Computes the SHA-1 of every script, by which Redis knows a script that it has cached. */
static void digest_all(void) {
    for (size_t script = 0; script < SN_SCRIPTS; script++) {
        uint8_t sha1[EVP_MAX_MD_SIZE] = {0};
        (void)EVP_Digest(texts[script], strlen(texts[script]), sha1, NULL, EVP_sha1(), NULL);
        for (size_t i = 0; i < 20; i++) {
            (void)snprintf(digests[script] + 2 * i, 3, "%02x", sha1[i]);
        }
    }
}

const char *sn_script_text(unsigned script) {
    return texts[script];
}

const char *sn_script_digest(unsigned script) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, digest_all);
    return digests[script];
}
