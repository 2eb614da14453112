/* A mirrored filter's log and manifest in Redis, behind the table in store/log.h. Each is a stream
 * beside the root, in which entry NUMBER has the ID 99999999999999-NUMBER.
 *
 * Redis takes the first half of an ID for a time in milliseconds, and never lets the IDs of a
 * stream go back. This time lies in the year 5138, so an XADD that leaves the ID to Redis gets the
 * next number, whatever the server's clock says. */
#include "store/redis/log.h"

#include "store/redis/leases.h"
#include "store/redis/marks.h"
#include "store/redis/sectors.h"
#include "store/redis/streams.h"
#include "util/events.h"

#define FAR_FUTURE UINT64_C(99999999999999)

static sn_stream_id id_of(uint64_t number) {
    return (sn_stream_id){FAR_FUTURE, number};
}

static seen_status lost_stream(const sn_redis *redis, const sn_key *key) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost its log: the key %s is missing, so the filter was dropped, "
                   "replaced, flushed or evicted",
                   redis->store.location->display, key->text);
}

/* Fills the page from the reply to `command`, which asked for `most` entries. */
static seen_status decode_page(const sn_redis *redis, const sn_key *key, const char *command,
                               const sn_reply *range, uint32_t most, sn_log_page *page) {
    sn_log_page_empty(page);
    SN_TRY(sn_stream_expect(redis, key, command, range, SN_ARRAY));
    if (range->size > most) {
        return sn_reply_malformed();
    }
    for (size_t i = 0; i < range->size; i++) {
        sn_stream_entry entry;
        SN_TRY(sn_stream_decode_entry(redis, key, range, i, &entry));
        if (entry.id.high != FAR_FUTURE) {
            return sn_stream_damaged(redis, key);
        }
        SN_TRY(sn_log_page_push(page, entry.id.low, entry.bytes, entry.size));
    }
    return SEEN_OK;
}

/* ---- A round trip ---- */

/* WAIT covers only what came before the connection's last write. So a round trip that waits for
 * replicas ends with a *fence*, which is a write that changes nothing of ours. It sets the position
 * of a consumer group that nobody reads. Being a write to the log's own key, it creates no key, and
 * reaches the log's server even while the slot migrates. The first round trip to need the group
 * makes it, in a second stage. */
enum {
    STAGE_APPEND_AND_READ,
    STAGE_MAKE_FENCE
};

typedef struct log_exchange {
    sn_exchange exchange;
    const sn_redis *redis;
    sn_log_round_trip *round_trip;
    uint32_t attempts;
    bool appends;    /* the present attempt has the record */
    bool reads;      /* the present attempt has an XRANGE */
    bool was_sent;   /* the record is in this attempt, or in an earlier one that is in doubt */
    uint64_t number; /* that the present attempt's record was given, or 0 */
} log_exchange;

/* The next two commands are written piece by piece, since each new item waits for them. */
static void write_append(sn_writer *writer, const sn_key *key, const uint8_t *record, size_t size) {
    sn_write_command(writer, 6);
    SN_WRITE_LITERAL(writer, "$4\r\nXADD\r\n");
    sn_write_bytes(writer, key->text, key->size);
    SN_WRITE_LITERAL(writer, "$10\r\nNOMKSTREAM\r\n$1\r\n*\r\n$1\r\nv\r\n");
    sn_write_bytes(writer, record, size);
}

static void write_read(sn_writer *writer, const sn_key *key, uint64_t from, uint32_t most) {
    sn_stream_id_text start = sn_stream_id_format(id_of(from));
    sn_write_command(writer, 6);
    SN_WRITE_LITERAL(writer, "$6\r\nXRANGE\r\n");
    sn_write_bytes(writer, key->text, key->size);
    sn_write_bytes(writer, start.text, strlen(start.text));
    SN_WRITE_LITERAL(writer, "$1\r\n+\r\n$5\r\nCOUNT\r\n");
    sn_write_number(writer, most);
}

/* A record must not be appended twice, nor to a server that may have been rolled back. So it is
 * left out if an earlier attempt may have run, or the connection may lead to another server. */
static void encode_append_and_read(log_exchange *log, sn_writer *writer) {
    const sn_exchange *exchange = &log->exchange;
    const sn_log_round_trip *round_trip = log->round_trip;
    const sn_key *key = &log->redis->log_key;
    log->attempts++;
    log->number = 0;
    log->appends = round_trip->record != NULL && !exchange->in_doubt &&
                   sn_same_server(round_trip->server, exchange->connection);
    log->reads = round_trip->most > 0 || !log->appends;
    log->was_sent = log->appends || (log->was_sent && exchange->in_doubt);
    if (log->appends) {
        write_append(writer, key, round_trip->record, round_trip->record_size);
    }
    if (round_trip->most > 0) {
        write_read(writer, key, round_trip->from, round_trip->most);
    } else if (log->reads) {
        sn_write_stream_probe(writer, key);
    }
}

static void encode_round_trip(sn_exchange *exchange, sn_writer *writer) {
    log_exchange *log = (log_exchange *)exchange;
    const sn_key *key = &log->redis->log_key;
    if (exchange->stage == STAGE_APPEND_AND_READ) {
        encode_append_and_read(log, writer);
    } else {
        exchange->in_doubt = true; /* A retry must not repeat the first stage's append. */
        sn_write(writer, "XGROUP CREATE %b fence 0", key->text, key->size);
    }
    if (exchange->durable) {
        sn_write(writer, "XGROUP SETID %b fence 0", key->text, key->size);
    }
}

static seen_status decode_append(log_exchange *log, const sn_reply *reply) {
    const sn_key *key = &log->redis->log_key;
    if (reply->type == SN_NIL || (reply->type == SN_ERROR && !sn_reply_may_have_run(reply))) {
        log->was_sent = false; /* The fence's error may have put the exchange in doubt. */
    }
    if (reply->type == SN_NIL) {
        return lost_stream(log->redis, key);
    }
    SN_TRY(sn_stream_expect(log->redis, key, "XADD", reply, SN_STRING));
    sn_stream_id id;
    if (!sn_stream_decode_id(reply, &id)) {
        return sn_reply_malformed();
    }
    log->number = id.low;
    return id.high == FAR_FUTURE ? SEEN_OK : sn_stream_damaged(log->redis, key);
}

/* A missing log has no entries to confirm, and so needs no fence. */
static seen_status decode_fence(const log_exchange *log, const sn_reply *reply) {
    if (sn_reply_is_error(reply, "BUSYGROUP") ||
        sn_reply_is_error(reply, "ERR The XGROUP subcommand requires the key")) {
        return SEEN_OK;
    }
    return sn_stream_expect(log->redis, &log->redis->log_key, "XGROUP", reply, SN_STATUS);
}

static seen_status decode_round_trip(sn_exchange *exchange, const sn_reply *reply) {
    log_exchange *log = (log_exchange *)exchange;
    const sn_log_round_trip *round_trip = log->round_trip;
    if (exchange->stage == STAGE_MAKE_FENCE) {
        SN_TRY(decode_fence(log, reply));
        return decode_fence(log, reply + 1);
    }
    if (log->appends) {
        SN_TRY(decode_append(log, reply++));
    }
    if (round_trip->most > 0) {
        SN_TRY(decode_page(log->redis, &log->redis->log_key, "XRANGE", reply, round_trip->most,
                           round_trip->page));
    }
    if (!exchange->durable) {
        return SEEN_OK;
    }
    const sn_reply *fence = log->reads ? sn_reply_next(reply) : reply;
    if (sn_reply_is_error(fence, "NOGROUP")) {
        exchange->stage = STAGE_MAKE_FENCE;
        return SEEN_OK;
    }
    return decode_fence(log, fence);
}

static sn_append_outcome outcome_of(const log_exchange *log) {
    if (log->number != 0) {
        return log->exchange.done ? SN_APPENDED : SN_APPEND_IN_DOUBT;
    }
    return log->was_sent && log->exchange.in_doubt ? SN_APPEND_IN_DOUBT : SN_NOT_APPENDED;
}

static seen_status make_round_trip(sn_store *store, sn_log_round_trip *round_trip) {
    static const sn_exchange_ops operations = {encode_round_trip, decode_round_trip};
    sn_redis *redis = sn_redis_of(store);
    sn_count_event(SN_LOG_REQUEST, 1);
    if (round_trip->page != NULL) {
        sn_log_page_empty(round_trip->page);
    }
    log_exchange log = {.exchange = {.ops = &operations,
                                     .slot = redis->log_key.slot,
                                     .durable = round_trip->confirm && redis->waits_for_replicas,
                                     .only_first_counts = true,
                                     .is_frequent = true},
                        .redis = redis,
                        .round_trip = round_trip};
    sn_exchanges exchanges = sn_one_exchange(&log.exchange);
    /* While leases are in use, an append reads the hints too, to learn whether any are open. */
    round_trip->has_marks |= round_trip->record != NULL && sn_leases_are_in_use(redis);
    bool has_marks = round_trip->has_marks;
    sn_root_check check;
    if (has_marks) {
        sn_root_check_start(redis, &check, &exchanges);
    }
    seen_status status = round_trip->optional ? sn_client_try(redis->client, exchanges)
                                              : sn_client_run(redis->client, exchanges);
    round_trip->outcome = outcome_of(&log);
    round_trip->number = log.number;
    SN_TRY(status);
    round_trip->answered_by = log.exchange.connection;
    round_trip->server_changed = !sn_same_server(round_trip->server, log.exchange.connection);
    if (!has_marks) {
        return SEEN_OK;
    }
    /* If the log's exchange was sent again, the check may have run before it, and is repeated. */
    if (log.attempts > 1) {
        check.exchange.done = false;
    }
    return sn_root_check_finish(redis, &check, &round_trip->marks);
}

/* ---- Entries with a given number ---- */

typedef struct add_exchange {
    sn_exchange exchange;
    const sn_redis *redis;
    const sn_key *key;
    bool may_create;
    sn_stream_id id;
    seen_item value;
    const sn_log_server *server; /* if not NULL, the entry goes to no other server */
    bool skipped;                /* the stream was found on another server */
    sn_stream_added added;
} add_exchange;

static void encode_add(sn_exchange *exchange, sn_writer *writer) {
    add_exchange *add = (add_exchange *)exchange;
    add->skipped = add->server != NULL && !sn_same_server(*add->server, exchange->connection);
    if (add->skipped) {
        sn_write_stream_probe(writer, add->key);
    } else {
        sn_write_stream_add(writer, add->key, add->may_create, add->id, add->value.data,
                            add->value.size);
    }
}

static seen_status decode_add(sn_exchange *exchange, const sn_reply *reply) {
    add_exchange *add = (add_exchange *)exchange;
    return add->skipped ? SEEN_OK : sn_stream_decode_add(add->redis, add->key, reply, &add->added);
}

static seen_status run_add(add_exchange *add) {
    static const sn_exchange_ops operations = {encode_add, decode_add};
    add->exchange = (sn_exchange){.ops = &operations, .slot = add->key->slot, .durable = true};
    return sn_client_run(add->redis->client, sn_one_exchange(&add->exchange));
}

/* ---- Beginning and deleting ---- */

seen_status sn_delete_log(sn_redis *redis, uint64_t id) {
    sn_key keys[2];
    sn_log_key(redis, id, &keys[0]);
    sn_manifest_key(redis, id, &keys[1]);
    return sn_keys_unlink(redis, keys, 2);
}

/* Makes the stream with its first entry, unless it exists. The first XADD only finds that out, and
 * even for a stream that is empty, since every stream of ours refuses so low an ID. */
static seen_status begin_stream(sn_redis *redis, const sn_key *key, uint64_t number,
                                seen_item value, bool *made) {
    add_exchange add = {.redis = redis, .key = key, .id = {0, 1}, .value = {"", 0}};
    SN_TRY(run_add(&add));
    *made = add.added == SN_STREAM_MISSING;
    if (!*made) {
        return SEEN_OK;
    }
    return run_add(&(add_exchange){
        .redis = redis, .key = key, .may_create = true, .id = id_of(number), .value = value});
}

/* The manifest is made first, so that whoever finds the log finds the manifest too. */
static seen_status begin_log(sn_store *store, const sn_log_start *start, bool replace) {
    sn_redis *redis = sn_redis_of(store);
    if (replace) {
        SN_TRY(sn_delete_log(redis, redis->id));
    }
    sn_key manifest;
    sn_manifest_key(redis, redis->id, &manifest);
    bool made_manifest;
    bool made_log;
    SN_TRY(begin_stream(redis, &manifest, start->number, start->state, &made_manifest));
    SN_TRY(begin_stream(redis, &redis->log_key, start->number, start->record, &made_log));
    /* If the filter has been dropped, nobody else will delete the keys that we have made. */
    sn_record marks;
    sn_marks_key(redis, redis->id, &marks.key);
    SN_TRY(sn_record_read(redis, &marks));
    if (marks.found) { /* Beginning the log is the end of creating a mirrored filter. */
        return redis->binding == SN_LIVE ? sn_write_anchor(redis) : SEEN_OK;
    }
    SN_TRY(made_log ? sn_keys_unlink(redis, &redis->log_key, 1) : SEEN_OK);
    SN_TRY(made_manifest ? sn_keys_unlink(redis, &manifest, 1) : SEEN_OK);
    return sn_record_lost(redis, &marks.key);
}

/* ---- The manifest, and trimming ---- */

typedef struct states_exchange {
    sn_exchange exchange;
    const sn_redis *redis;
    sn_key key;
    bool newest;
    uint32_t most;
    sn_log_page *page;
} states_exchange;

static void encode_states(sn_exchange *exchange, sn_writer *writer) {
    const states_exchange *states = (states_exchange *)exchange;
    sn_write(writer, states->newest ? "XREVRANGE %b + - COUNT %u" : "XRANGE %b - + COUNT %u",
             states->key.text, states->key.size, (uint64_t)states->most);
}

static seen_status decode_states(sn_exchange *exchange, const sn_reply *reply) {
    const states_exchange *states = (states_exchange *)exchange;
    return decode_page(states->redis, &states->key, states->newest ? "XREVRANGE" : "XRANGE", reply,
                       states->most, states->page);
}

static seen_status read_states(sn_store *store, bool newest, uint32_t most, sn_log_page *page) {
    static const sn_exchange_ops operations = {encode_states, decode_states};
    sn_redis *redis = sn_redis_of(store);
    states_exchange states = {
        .redis = redis, .newest = newest, .most = newest ? 1 : most, .page = page};
    sn_log_page_empty(page);
    if (states.most == 0) {
        return SEEN_OK;
    }
    sn_manifest_key(redis, redis->id, &states.key);
    states.exchange = (sn_exchange){.ops = &operations, .slot = states.key.slot};
    return sn_client_run(redis->client, sn_one_exchange(&states.exchange));
}

static seen_status add_state(sn_store *store, sn_log_server server, uint64_t number,
                             seen_item state) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_manifest_key(redis, redis->id, &key);
    add_exchange add = {
        .redis = redis, .key = &key, .id = id_of(number), .value = state, .server = &server};
    SN_TRY(run_add(&add));
    return !add.skipped && add.added == SN_STREAM_MISSING ? lost_stream(redis, &key) : SEEN_OK;
}

static seen_status run_trim(sn_stream_trim *trim) {
    sn_exchanges exchanges = {0};
    sn_stream_trim_start(trim, &exchanges);
    return sn_client_run(trim->redis->client, exchanges);
}

/* While the slot migrates, the log may be on `server` and the manifest elsewhere. The log is then
 * left alone too, or the manifest would keep states whose entries are gone. */
static seen_status trim_log(sn_store *store, sn_log_server server, uint64_t number) {
    enum {
        STEP = 4000 /* Redis frees this many large entries in about a millisecond. */
    };
    sn_redis *redis = sn_redis_of(store);
    sn_stream_trim trim = {.redis = redis,
                           .keep_from = id_of(number),
                           .step = STEP,
                           .is_exact = true,
                           .server = &server};
    sn_manifest_key(redis, redis->id, &trim.key);
    SN_TRY(run_trim(&trim));
    trim.key = redis->log_key;
    return trim.skipped ? SEEN_OK : run_trim(&trim);
}

const sn_log_ops sn_redis_log = {.begin = begin_log,
                                 .round_trip = make_round_trip,
                                 .read_states = read_states,
                                 .add_state = add_state,
                                 .trim = trim_log,
                                 .find_sectors = sn_redis_find_sectors,
                                 .read_sectors = sn_redis_read_sectors,
                                 .write_sectors = sn_redis_write_sectors,
                                 .delete_older = sn_redis_delete_older};
