#include "store/redis/batch/refund.h"

#include "util/system.h"

bool sn_refund_defer(sn_redis *redis, const sn_layer *layer, uint32_t shard) {
    sn_refund_due *state = &redis->refund_due;
    if (atomic_exchange(&state->taken, true)) {
        return false;
    }
    state->layer = *layer;
    state->shard = shard;
    state->process = sn_process_id();
    state->waiting = true;
    return true;
}

static void encode(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write_count_change(writer, &key, exchange->doubt ? 0 : -1, 0);
}

/* A count that stays one too high costs no answer, so no reply is a failure. */
static seen_status decode(sn_exchange *exchange, const sn_reply *reply) {
    ((sn_shard_exchange *)exchange)->stub =
        reply->type == SN_ARRAY && reply->size == 2 && reply[1].integer == 0;
    return SEEN_OK;
}

void sn_refund_start(sn_redis *redis, sn_refund *refund, sn_exchanges *exchanges) {
    static const sn_exchange_ops operations = {encode, decode};
    sn_refund_due *state = &redis->refund_due;
    refund->shard.stub = refund->shard.padded = false;
    /* In a child, the connections are the parent's. */
    if (state->waiting && atomic_exchange(&state->waiting, false) &&
        state->process == sn_process_id()) {
        refund->layer = state->layer;
        sn_shard_exchange_init(&refund->shard, &operations, redis, &refund->layer, state->shard);
        state->taken = false;
        sn_exchanges_push(exchanges, &refund->shard.exchange);
    }
}

void sn_refund_finish(const sn_refund *refund) {
    sn_shard_remove_stub(&refund->shard);
}

void sn_refund_now(sn_redis *redis) {
    sn_refund refund;
    sn_exchanges exchanges = {0};
    sn_refund_start(redis, &refund, &exchanges);
    if (exchanges.first != NULL) {
        (void)sn_client_try(redis->client, exchanges);
        sn_refund_finish(&refund);
    }
}
