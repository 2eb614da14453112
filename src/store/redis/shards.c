#include "store/redis/shards.h"

#include "place/probes.h"
#include "store/redis/limits.h"
#include "store/redis/shard_exchange.h"
#include "util/system.h"

enum {
    PIECE_SIZE = 64 << 10, /* within any limit that a server sets on its clients */
    MERGE_ATTEMPTS = 8     /* the slot may be moving */
};

typedef struct content_exchange {
    sn_shard_exchange shard;
    const uint8_t *source;
    uint8_t *target;
    uint64_t count;
    bool forbidden;
} content_exchange;

static seen_status run(content_exchange *exchange) {
    sn_exchange *only = &exchange->shard.exchange;
    only->next = NULL;
    seen_status status = sn_client_run(exchange->shard.redis->client, (sn_exchanges){only, only});
    sn_shard_remove_stub(&exchange->shard);
    return status;
}

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "GET %b", key.text, key.size);
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *reply) {
    content_exchange *read = (content_exchange *)exchange;
    uint8_t *blocks;
    SN_TRY(sn_shard_take_whole(&read->shard, reply, &blocks));
    memcpy(read->target, blocks, sn_blocks_size(&read->shard.layer->geometry));
    return SEEN_OK;
}

/* Each stage reads one piece, and then the header. */
static size_t piece_size(const content_exchange *read) {
    size_t size = sn_blocks_size(&read->shard.layer->geometry);
    return sn_min(PIECE_SIZE, size - (size_t)read->shard.exchange.stage * PIECE_SIZE);
}

static void encode_piece(sn_exchange *exchange, sn_writer *writer) {
    uint64_t at = SN_HEADER_SIZE + (uint64_t)exchange->stage * PIECE_SIZE;
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "GETRANGE %b %u %u", key.text, key.size, at, at + PIECE_SIZE - 1);
    sn_write_header_read(writer, &key, false);
}

static seen_status decode_piece(sn_exchange *exchange, const sn_reply *replies) {
    content_exchange *read = (content_exchange *)exchange;
    SN_TRY(sn_shard_take_header(&read->shard, sn_reply_next(replies)));
    SN_TRY(sn_shard_expect(&read->shard, replies, SN_STRING));
    if (replies->size != piece_size(read)) {
        return sn_shard_lost(&read->shard, "has the wrong length");
    }
    size_t at = (size_t)exchange->stage * PIECE_SIZE;
    memcpy(read->target + at, replies->text, replies->size);
    exchange->stage += at + replies->size < sn_blocks_size(&read->shard.layer->geometry);
    return SEEN_OK;
}

seen_status sn_redis_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                uint8_t *blocks, uint64_t *count) {
    static const sn_exchange_ops whole = {encode_read, decode_read};
    static const sn_exchange_ops in_pieces = {encode_piece, decode_piece};
    sn_redis *redis = sn_redis_of(store);
    sn_probe_load(redis->place); /* large replies count against maxmemory */
    bool carried =
        !sn_traits_at(redis->place, sn_shard_slot(redis->id, layer, shard))->short_of_memory &&
        sn_carries_shards(redis, layer, shard);
    content_exchange exchange = {0};
    sn_shard_exchange_init(&exchange.shard, carried ? &whole : &in_pieces, redis, layer, shard);
    exchange.target = blocks;
    SN_TRY(run(&exchange));
    *count = exchange.shard.count;
    return SEEN_OK;
}

/* The header is read first, so that a lost shard is not made anew at full size, and again last. */
static void encode_write(sn_exchange *exchange, sn_writer *writer) {
    const content_exchange *write = (content_exchange *)exchange;
    size_t size = sn_blocks_size(&write->shard.layer->geometry);
    sn_key key;
    sn_shard_exchange_key(&write->shard, &key);
    if (exchange->stage == 0) {
        sn_write_header_read(writer, &key, false);
        return;
    }
    for (size_t at = 0; at < size; at += PIECE_SIZE) {
        sn_write(writer, "SETRANGE %b %u %b", key.text, key.size, (uint64_t)(SN_HEADER_SIZE + at),
                 write->source + at, (size_t)sn_min(PIECE_SIZE, size - at));
    }
    sn_write(writer, "BITFIELD %b GET i64 128 SET u63 193 %u", key.text, key.size, write->count);
}

static seen_status decode_write(sn_exchange *exchange, const sn_reply *reply) {
    sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    if (exchange->stage == 0) {
        exchange->stage++;
        return sn_shard_take_header(shard, reply);
    }
    for (uint32_t i = 1; i < exchange->commands; i++) {
        SN_TRY(sn_shard_expect(shard, reply++, SN_INTEGER));
    }
    return sn_shard_take_counted(shard, reply, 0);
}

seen_status sn_redis_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count) {
    static const sn_exchange_ops operations = {encode_write, decode_write};
    content_exchange exchange = {.source = blocks, .count = count};
    sn_probe_load(sn_redis_of(store)->place);
    sn_shard_exchange_init(&exchange.shard, &operations, sn_redis_of(store), layer, shard);
    sn_shard_exchange_replicates(&exchange.shard, sn_shard_size(&layer->geometry));
    return run(&exchange);
}

/* It raises the count to at least `count`. */
static void encode_fold(sn_exchange *exchange, sn_writer *writer) {
    const content_exchange *fold = (content_exchange *)exchange;
    uint8_t *delta = sn_write_or_start(&fold->shard, writer);
    if (delta != NULL) {
        memcpy(delta, fold->source, sn_blocks_size(&fold->shard.layer->geometry));
    }
    sn_key key;
    sn_shard_exchange_key(&fold->shard, &key);
    sn_write(writer, "BITFIELD %b GET i64 128 OVERFLOW SAT INCRBY u63 193 %d INCRBY u63 193 %u",
             key.text, key.size, -(int64_t)fold->count, fold->count);
    sn_write_or_end(&fold->shard, writer);
}

static seen_status decode_fold(sn_exchange *exchange, const sn_reply *replies) {
    const sn_reply *header = NULL;
    SN_TRY(sn_shard_take_or((sn_shard_exchange *)exchange, replies, &header));
    ((content_exchange *)exchange)->forbidden = exchange->refused;
    return exchange->refused ? SEEN_OK
                             : sn_shard_take_counted((sn_shard_exchange *)exchange, header, 1);
}

seen_status sn_redis_fold_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count) {
    static const sn_exchange_ops fold_ops = {encode_fold, decode_fold};
    sn_redis *redis = sn_redis_of(store);
    if (sn_redis_of(store)->place->address.proxy) {
        return sn_proxy_cannot(redis->place, "a merge (MULTI and BITOP)");
    }
    sn_probe_load(redis->place);
    content_exchange exchange = {.source = blocks, .count = count};
    for (int attempt = 0; !exchange.shard.exchange.done; attempt++) {
        if (attempt == MERGE_ATTEMPTS) {
            return exchange.forbidden
                       ? sn_fail(SEEN_ERR_UNSUPPORTED,
                                 "cannot merge into %s: Redis refuses MULTI or BITOP, or "
                                 "is short of memory",
                                 store->location->display)
                       : sn_fail(SEEN_ERR_UNAVAILABLE,
                                 "cannot merge into %s: a shard is moving, or its "
                                 "connection keeps breaking, as under a small maxmemory-clients",
                                 store->location->display);
        }
        if (attempt > 0) {
            sn_sleep_us((uint64_t)4000 << attempt);
        }
        sn_shard_exchange_init(&exchange.shard, &fold_ops, redis, layer, shard);
        sn_shard_exchange_replicates(&exchange.shard, sn_shard_size(&layer->geometry));
        exchange.shard.exchange.spans_keys = true;
        SN_TRY(run(&exchange));
    }
    return SEEN_OK;
}

static void encode_count(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write_count_change(writer, &key,
                          exchange->doubt ? 0 : (int64_t)((content_exchange *)exchange)->count, 0);
}

static seen_status decode_count(sn_exchange *exchange, const sn_reply *reply) {
    return sn_shard_take_counted((sn_shard_exchange *)exchange, reply, 0);
}

seen_status sn_redis_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t added) {
    static const sn_exchange_ops count_ops = {encode_count, decode_count};
    SN_TRY(sn_redis_fold_shard(store, layer, shard, blocks, 0));
    content_exchange exchange = {.count = added};
    sn_shard_exchange_init(&exchange.shard, &count_ops, sn_redis_of(store), layer, shard);
    sn_shard_exchange_replicates(&exchange.shard, 0);
    return run(&exchange);
}
