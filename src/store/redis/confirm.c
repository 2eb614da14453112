#include "store/redis/confirm.h"

enum {
    WORDS = SN_ROOT_SIZE / 8,
    ROUNDS = 3
};

/* A proxy takes BITFIELD for a write, and so sends it to the master. A full master refuses it, and
 * must still allow a drop, so no answer counts as agreement. */
static bool master_differs(sn_redis *redis, const sn_record *record) {
    sn_call call;
    sn_call_init(&call, record->key.slot);
    sn_write_start(&call.request, (size_t)3 * WORDS, "BITFIELD %s", record->key.text);
    for (uint64_t word = 0; word < WORDS; word++) {
        SN_WRITE_LITERAL(&call.request, "$3\r\nGET\r\n$3\r\ni64\r\n");
        sn_write_number(&call.request, word * 64);
    }
    uint8_t padded[sizeof record->bytes] = {0};
    memcpy(padded, record->bytes, record->size);
    bool differs = false;
    if (sn_client_try(redis->client, (sn_exchanges){&call.exchange, &call.exchange}) == SEEN_OK &&
        sn_reply_expect_integers(call.reply, WORDS) == SEEN_OK) {
        for (size_t word = 0; word < WORDS; word++) {
            differs |= (uint64_t)call.reply[1 + word].integer != sn_get(padded + word * 8, 8);
        }
    }
    sn_call_free(&call);
    return differs;
}

/* Another worker may write between two looks. Only a read that then stays as it was is behind. */
seen_status sn_record_read_confirmed(sn_redis *redis, sn_record *record) {
    SN_TRY(sn_record_read(redis, record));
    for (int round = 0; round < ROUNDS && master_differs(redis, record); round++) {
        sn_record before = *record;
        SN_TRY(sn_record_read(redis, record));
        if (record->size == before.size && memcmp(record->bytes, before.bytes, before.size) == 0) {
            return sn_store_lags(&redis->store);
        }
    }
    return SEEN_OK;
}
