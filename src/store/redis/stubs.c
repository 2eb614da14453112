/* A failover or a repair may put the real key back at any moment, so it is read again and deleted
 * in one transaction. Where that cannot be, the stub stays: it is never taken for the real key. */
#include "store/redis/stubs.h"

enum {
    WATCHING,
    OPENING,
    DELETING
};

typedef struct stub_exchange {
    sn_exchange exchange;
    const sn_key *key;
    uint64_t mark_at;
    bool whatever_mark;
    bool is_stub;
} stub_exchange;

static void encode(sn_exchange *exchange, sn_writer *writer) {
    const stub_exchange *stub = (stub_exchange *)exchange;
    switch (exchange->stage) {
    case WATCHING:
        sn_write(writer, "WATCH %s", stub->key->text);
        sn_write(writer, "GETRANGE %s %u %u", stub->key->text, stub->mark_at, stub->mark_at + 6);
        break;
    case OPENING:
        sn_write(writer, "MULTI");
        break;
    default: /* an empty transaction still ends the watch */
        if (stub->is_stub) {
            sn_write(writer, "DEL %s", stub->key->text);
        }
        sn_write(writer, "EXEC");
    }
}

static seen_status decode(sn_exchange *exchange, const sn_reply *replies) {
    stub_exchange *stub = (stub_exchange *)exchange;
    if (exchange->stage == WATCHING) {
        const sn_reply *mark = sn_reply_next(replies);
        stub->is_stub = mark->type == SN_STRING && mark->size == 7 &&
                        (stub->whatever_mark || sn_get((uint8_t *)mark->text, 7) == 0);
    }
    exchange->stage += exchange->stage != DELETING && replies->type == SN_STATUS;
    return SEEN_OK;
}

void sn_remove_stub(sn_redis *redis, const sn_key *key, size_t mark_at, bool whatever_mark) {
    static const sn_exchange_ops operations = {encode, decode};
    if (redis->place->address.proxy) {
        return;
    }
    stub_exchange stub = {
        {.ops = &operations, .slot = key->slot}, key, mark_at, whatever_mark, false};
    sn_failure loss = {0};
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    (void)sn_client_try(redis->client, (sn_exchanges){&stub.exchange, &stub.exchange});
    (void)sn_failure_restore(&loss);
}
