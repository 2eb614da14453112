/* Moves the contents of a whole shard, of up to 4 MiB, to or from Redis.
 *
 * A server closes a connection whose requests or replies outgrow its limits for a client, and it
 * does so after the command has run. CONFIG is often forbidden, so the limits are found by a probe:
 * a large read, which does no harm if it is cut off. Where whole shards do not fit, a shard is read
 * in pieces. It is always overwritten in pieces.
 *
 * Bits are merged into a shard by BITOP OR. Fetching the shard and writing it back would lose the
 * bits that other workers had set in between. */
#include "store/redis/shards.h"

#include <stdlib.h>

#include "place/probes.h"
#include "util/system.h"

enum {
    PIECE_SIZE = 64 << 10 /* is within any limit that a server sets on its clients */
};

/* An exchange that reads a shard's blocks into `target`, or writes `source` to them. */
typedef struct blocks_exchange {
    sn_shard_exchange shard;
    uint8_t *target;
    const uint8_t *source;
    uint64_t new_count;
    bool forbidden; /* the server refused the transaction, and not for a moving slot */
} blocks_exchange;

static seen_status run_alone(sn_shard_exchange *shard) {
    seen_status status = sn_client_run(shard->redis->client, sn_one_exchange(&shard->exchange));
    sn_shard_remove_stub(shard);
    return status;
}

/* ---- Probing a server's limits ---- */

enum {
    ALWAYS_FITS = 16 << 10,
    /* The probe's reply is this many shards. In real work two requests and two replies may be under
     * way, and the fifth shard is a margin. */
    PROBE_REPLY_SHARDS = 5,
    /* The probe's request is this many shards. Redis 8 does not charge a client for replies that
     * share a value's memory. So the request alone must weigh as much as a queued delta, the buffer
     * for the next delta, and two replies. */
    PROBE_REQUEST_SHARDS = 4,
    PROBE_ATTEMPTS = 2, /* since one broken connection may be chance */
    /* How long to do without whole shards before the next probe. */
    AFTER_NO_ROOM_MS = 60000,
    AFTER_NO_SERVER_MS = 1000
};

/* One MGET asks for the shard several times, and then for missing keys whose names are each as long
 * as a shard. Those names start with the shard's key, so that they have its slot. */
static void encode_probe(sn_exchange *exchange, sn_writer *writer) {
    const sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    size_t size = sn_shard_size(&shard->layer->geometry);
    sn_key key;
    sn_shard_exchange_key(shard, &key);
    sn_write_start(writer, PROBE_REPLY_SHARDS + PROBE_REQUEST_SHARDS, "MGET");
    for (int i = 0; i < PROBE_REPLY_SHARDS; i++) {
        sn_write_bytes(writer, key.text, key.size);
    }
    for (int i = 0; i < PROBE_REQUEST_SHARDS; i++) {
        uint8_t *long_key = sn_write_space(writer, size);
        if (long_key != NULL) {
            memset(long_key, '-', size);
            memcpy(long_key, key.text, key.size);
        }
    }
}

/* Any reply will do but a protocol error, after which the server closes the connection. */
static seen_status decode_probe(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    return sn_reply_is_error(reply, "ERR Protocol error:") ? sn_reply_malformed() : SEEN_OK;
}

bool sn_whole_shards_fit(sn_redis *redis, const sn_layer *layer, uint32_t shard) {
    static const sn_exchange_ops operations = {encode_probe, decode_probe};
    sn_capabilities *server =
        sn_capabilities_at(redis->place, sn_shard_slot(redis->id, layer, shard));
    size_t size = sn_shard_size(&layer->geometry);
    if (size <= sn_max(ALWAYS_FITS, server->largest_shard_passed)) {
        return true;
    }
    if (sn_steady_ms() < server->buffers_too_small_until) {
        return false;
    }
    for (int attempt = 0; attempt < PROBE_ATTEMPTS; attempt++) {
        sn_shard_exchange probe;
        sn_shard_exchange_init(&probe, &operations, redis, layer, shard);
        probe.exchange.spans_keys = true;
        if (run_alone(&probe) != SEEN_OK) {
            server->buffers_too_small_until = sn_steady_ms() + AFTER_NO_SERVER_MS;
            return false;
        }
        if (probe.exchange.done) {
            server->largest_shard_passed = (uint32_t)size;
            return true;
        }
        if (!probe.exchange.connection_failed) {
            return false; /* The shard's slot is moving, which says nothing about the limits. */
        }
    }
    server->buffers_too_small_until = sn_steady_ms() + AFTER_NO_ROOM_MS;
    return false;
}

/* ---- Reading ---- */

static void encode_whole_read(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "GET %b", key.text, key.size);
}

static seen_status decode_whole_read(sn_exchange *exchange, const sn_reply *reply) {
    blocks_exchange *read = (blocks_exchange *)exchange;
    uint8_t *blocks;
    SN_TRY(sn_shard_decode_whole(&read->shard, reply, &blocks));
    memcpy(read->target, blocks, sn_blocks_size(&read->shard.layer->geometry));
    return SEEN_OK;
}

/* Stage N of the exchange reads piece N, and then the header. */
static void encode_piece_read(sn_exchange *exchange, sn_writer *writer) {
    uint64_t at = SN_HEADER_SIZE + (uint64_t)exchange->stage * PIECE_SIZE;
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "GETRANGE %b %u %u", key.text, key.size, at, at + PIECE_SIZE - 1);
    sn_write_header_read(writer, &key, false);
}

static seen_status decode_piece_read(sn_exchange *exchange, const sn_reply *replies) {
    blocks_exchange *read = (blocks_exchange *)exchange;
    SN_TRY(sn_shard_decode_header(&read->shard, sn_reply_next(replies)));
    SN_TRY(sn_shard_expect(&read->shard, replies, SN_STRING));
    size_t at = (size_t)exchange->stage * PIECE_SIZE;
    size_t left = sn_blocks_size(&read->shard.layer->geometry) - at;
    if (replies->size != sn_min(PIECE_SIZE, left)) {
        return sn_shard_lost(&read->shard, "has the wrong length");
    }
    memcpy(read->target + at, replies->text, replies->size);
    if (replies->size < left) {
        exchange->stage++;
    }
    return SEEN_OK;
}

static void init_read(blocks_exchange *read, sn_redis *redis, const sn_layer *layer, uint32_t shard,
                      uint8_t *blocks) {
    static const sn_exchange_ops whole = {encode_whole_read, decode_whole_read};
    static const sn_exchange_ops in_pieces = {encode_piece_read, decode_piece_read};
    sn_probe_load(redis->place); /* A large reply counts against the server's maxmemory. */
    const sn_capabilities *server =
        sn_capabilities_at(redis->place, sn_shard_slot(redis->id, layer, shard));
    bool fits = !server->short_of_memory && sn_whole_shards_fit(redis, layer, shard);
    sn_shard_exchange_init(&read->shard, fits ? &whole : &in_pieces, redis, layer, shard);
    read->shard.exchange.weight = fits ? (uint32_t)sn_shard_size(&layer->geometry) : PIECE_SIZE;
    read->target = blocks;
}

seen_status sn_redis_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                uint8_t *blocks, uint64_t *count) {
    blocks_exchange read = {0};
    init_read(&read, sn_redis_of(store), layer, shard, blocks);
    SN_TRY(run_alone(&read.shard));
    *count = read.shard.count;
    return SEEN_OK;
}

/* Later layers have larger shards. So the last read is prepared first, and its probe of the
 * server's limits serves for the other reads too. */
seen_status sn_redis_read_shards(sn_store *store, sn_shard_read *reads, size_t count) {
    sn_redis *redis = sn_redis_of(store);
    blocks_exchange *each = calloc(count, sizeof *each);
    if (each == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (size_t i = count; i-- > 0;) {
        init_read(&each[i], redis, reads[i].layer, reads[i].shard, reads[i].blocks);
        sn_exchanges_push(&exchanges, &each[i].shard.exchange);
    }
    seen_status status = sn_client_run(redis->client, exchanges);
    for (size_t i = 0; i < count; i++) {
        sn_shard_remove_stub(&each[i].shard);
        reads[i].count = each[i].shard.count;
    }
    free(each);
    return status;
}

/* ---- Overwriting ---- */

/* Stage 0 only checks the header, so that a lost shard does not become a stub of full size. Stage 1
 * writes the pieces, and then sets the count and reads the stamp again. */
static void encode_overwrite(sn_exchange *exchange, sn_writer *writer) {
    const blocks_exchange *write = (blocks_exchange *)exchange;
    sn_key key;
    sn_shard_exchange_key(&write->shard, &key);
    if (exchange->stage == 0) {
        sn_write_header_read(writer, &key, false);
        return;
    }
    size_t size = sn_blocks_size(&write->shard.layer->geometry);
    for (size_t at = 0; at < size; at += PIECE_SIZE) {
        sn_write(writer, "SETRANGE %b %u %b", key.text, key.size, (uint64_t)(SN_HEADER_SIZE + at),
                 write->source + at, (size_t)sn_min(PIECE_SIZE, size - at));
    }
    sn_write(writer, "BITFIELD %b GET i64 128 SET u63 193 %u", key.text, key.size,
             write->new_count);
}

static seen_status decode_overwrite(sn_exchange *exchange, const sn_reply *reply) {
    sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    if (exchange->stage == 0) {
        exchange->stage++;
        return sn_shard_decode_header(shard, reply);
    }
    for (uint32_t piece = 0; piece + 1 < exchange->commands; piece++) {
        SN_TRY(sn_shard_expect(shard, reply++, SN_INTEGER));
    }
    return sn_shard_decode_bitfield(shard, reply, 0);
}

seen_status sn_redis_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count) {
    static const sn_exchange_ops operations = {encode_overwrite, decode_overwrite};
    sn_redis *redis = sn_redis_of(store);
    sn_probe_load(redis->place); /* This finds the replicas that the write must not outrun. */
    blocks_exchange write = {.source = blocks, .new_count = count};
    sn_shard_exchange_init(&write.shard, &operations, redis, layer, shard);
    sn_shard_exchange_writes(&write.shard, sn_shard_size(&layer->geometry));
    return run_alone(&write.shard);
}

/* ---- The transaction that ORs bits in ---- */

/* It is MULTI, SET of the delta, the caller's command, BITOP OR, DEL of the delta, and EXEC. The
 * delta's key exists only inside the transaction, so no crash can leave it behind. */
enum {
    QUEUED_COMMANDS = 4
};

static void delta_key(const sn_shard_exchange *shard, sn_key *key) {
    sn_shard_exchange_key(shard, key);
    key->size = (size_t)(stpcpy(key->text + key->size, ":delta") - key->text);
}

uint8_t *sn_write_or_start(const sn_shard_exchange *shard, sn_writer *writer) {
    sn_key delta;
    delta_key(shard, &delta);
    size_t size = sn_shard_size(&shard->layer->geometry);
    sn_write(writer, "MULTI");
    sn_write_start(writer, 1, "SET %b", delta.text, delta.size);
    uint8_t *bytes = sn_write_space(writer, size);
    if (bytes == NULL) {
        return NULL;
    }
    memset(bytes, 0, size); /* The delta's header stays zero, so the OR leaves the shard's alone. */
    return bytes + SN_HEADER_SIZE;
}

void sn_write_or_end(const sn_shard_exchange *shard, sn_writer *writer) {
    sn_key key;
    sn_key delta;
    sn_shard_exchange_key(shard, &key);
    delta_key(shard, &delta);
    sn_write(writer, "BITOP OR %b %b %b", key.text, key.size, key.text, key.size, delta.text,
             delta.size);
    sn_write(writer, "DEL %b", delta.text, delta.size);
    sn_write(writer, "EXEC");
}

seen_status sn_shard_decode_or(sn_shard_exchange *shard, const sn_reply *replies,
                               const sn_reply **callers_reply) {
    const sn_reply *first_error = NULL;
    const sn_reply *reply = replies;
    for (int command = 0; command < 1 + QUEUED_COMMANDS; command++) {
        if (first_error == NULL && reply->type == SN_ERROR) {
            first_error = reply;
        }
        reply = sn_reply_next(reply);
    }
    const sn_reply *exec = reply;
    /* If MULTI was refused, the other commands ran one by one, so their reads prove nothing. */
    shard->exchange.in_doubt |= replies->type == SN_ERROR;
    if (first_error == NULL && exec->type == SN_ARRAY && exec->size == QUEUED_COMMANDS) {
        const sn_reply *set = exec + 1;
        *callers_reply = sn_reply_next(set);
        const sn_reply *bitop = sn_reply_next(*callers_reply);
        /* If the caller's command failed too, the shard is at fault. The caller reports it. */
        shard->exchange.refused = set->type == SN_ERROR ||
                                  (bitop->type == SN_ERROR && (*callers_reply)->type != SN_ERROR);
        return SEEN_OK;
    }
    if (first_error == NULL && exec->type != SN_ERROR && exec->type != SN_NIL) {
        return sn_reply_malformed();
    }
    shard->exchange.refused = true;
    /* A user who has forced the bulk path is told why the server refuses it. */
    if (first_error != NULL && shard->redis->place->address.path == SN_PATH_BULK) {
        return sn_reply_expect(first_error, SN_STATUS);
    }
    return SEEN_OK;
}

/* ---- Merging ---- */

/* The BITFIELD raises the count to at least `new_count`, in the way that a mark is raised. */
static void encode_merge(sn_exchange *exchange, sn_writer *writer) {
    const blocks_exchange *merge = (blocks_exchange *)exchange;
    uint8_t *delta = sn_write_or_start(&merge->shard, writer);
    if (delta != NULL) {
        memcpy(delta, merge->source, sn_blocks_size(&merge->shard.layer->geometry));
    }
    sn_key key;
    sn_shard_exchange_key(&merge->shard, &key);
    sn_write(writer, "BITFIELD %b GET i64 128 OVERFLOW SAT INCRBY u63 193 %d INCRBY u63 193 %u",
             key.text, key.size, -(int64_t)merge->new_count, merge->new_count);
    sn_write_or_end(&merge->shard, writer);
}

static seen_status decode_merge(sn_exchange *exchange, const sn_reply *replies) {
    blocks_exchange *merge = (blocks_exchange *)exchange;
    const sn_reply *header = NULL;
    SN_TRY(sn_shard_decode_or(&merge->shard, replies, &header));
    merge->forbidden = exchange->refused;
    return exchange->refused ? SEEN_OK : sn_shard_decode_bitfield(&merge->shard, header, 1);
}

/* The transaction has two keys, so it is refused while the shard's slot is moving. It is safe to
 * repeat, and is tried again after pauses that add up to a second. */
seen_status sn_redis_checkpoint_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                      const uint8_t *blocks, uint64_t count) {
    enum {
        ATTEMPTS = 8
    };
    static const sn_exchange_ops operations = {encode_merge, decode_merge};
    sn_redis *redis = sn_redis_of(store);
    if (redis->place->address.proxy) {
        return sn_proxy_cannot(redis->place, "a merge (MULTI and BITOP)");
    }
    sn_probe_load(redis->place);
    blocks_exchange merge = {.source = blocks, .new_count = count};
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (attempt > 0) {
            sn_sleep_us((uint64_t)4000 << attempt);
        }
        sn_shard_exchange_init(&merge.shard, &operations, redis, layer, shard);
        sn_shard_exchange_writes(&merge.shard, sn_shard_size(&layer->geometry));
        merge.shard.exchange.spans_keys = true;
        SN_TRY(run_alone(&merge.shard));
        if (merge.shard.exchange.done) {
            return SEEN_OK;
        }
    }
    if (merge.forbidden) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "cannot merge into %s: Redis refuses MULTI or BITOP, or is short of memory",
                       store->location->display);
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE,
                   "cannot merge into %s: a shard is moving, or its connection keeps breaking, as "
                   "under a small maxmemory-clients",
                   store->location->display);
}

/* The OR may be repeated and an addition must not be, so the count follows in a second exchange. */
seen_status sn_redis_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t added) {
    SN_TRY(sn_redis_checkpoint_shard(store, layer, shard, blocks, 0));
    sn_shard_exchange addition;
    sn_shard_exchange_init(&addition, &sn_count_change_ops, sn_redis_of(store), layer, shard);
    sn_shard_exchange_writes(&addition, 0);
    addition.count_change = (int64_t)added;
    return run_alone(&addition);
}
