#include "store/redis/limits.h"

#include "store/redis/shard_exchange.h"
#include "util/system.h"

enum {
    ALWAYS_CARRIED = 16 << 10,
    COPIES = 5, /* two requests and two replies may be under way, and one more is a margin */
    /* Redis 8 does not charge a client for replies that share a value's memory, so the request
     * alone must weigh as much as a queued delta, the buffer for the next, and two replies. */
    DELTAS = 4,
    ATTEMPTS = 2, /* one cut may be chance */
    TIGHT_MS = 60000
};

/* The last keys are each as long as a shard, and stand for the delta of a write. */
static void encode(sn_exchange *exchange, sn_writer *writer) {
    const sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    size_t size = sn_shard_size(&shard->layer->geometry);
    sn_key key;
    sn_shard_exchange_key(shard, &key);
    sn_write_start(writer, COPIES + DELTAS, "MGET");
    for (int i = 0; i < COPIES; i++) {
        sn_write_bytes(writer, key.text, key.size);
    }
    for (int i = 0; i < DELTAS; i++) {
        uint8_t *padded = sn_write_space(writer, size);
        if (padded != NULL) {
            memcpy(memset(padded, '-', size), key.text, key.size);
        }
    }
}

static seen_status decode(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    /* A server that says this closes the connection next. */
    return sn_reply_is_error(reply, "ERR Protocol error:") ? sn_reply_malformed() : SEEN_OK;
}

bool sn_carries_shards(sn_redis *redis, const sn_layer *layer, uint32_t shard) {
    static const sn_exchange_ops operations = {encode, decode};
    sn_traits *traits = sn_traits_at(redis->place, sn_shard_slot(redis->id, layer, shard));
    size_t size = sn_shard_size(&layer->geometry);
    if (size <= sn_max(ALWAYS_CARRIED, traits->carried_size)) {
        return true;
    }
    if (sn_steady_ms() < traits->tight_until) {
        return false;
    }
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        sn_shard_exchange probe;
        sn_shard_exchange_init(&probe, &operations, redis, layer, shard);
        probe.exchange.spans_keys = true;
        if (sn_client_run(redis->client, (sn_exchanges){&probe.exchange, &probe.exchange}) !=
            SEEN_OK) {
            traits->tight_until = sn_steady_ms() + TIGHT_MS / 60; /* the server is away */
            return false;
        }
        if (probe.exchange.done) {
            traits->carried_size = (uint32_t)size;
            return true;
        }
        if (!probe.exchange.cut) {
            return false; /* its slot is moving */
        }
    }
    traits->tight_until = sn_steady_ms() + TIGHT_MS;
    return false;
}
