/* Reads, writes and deletes single keys. Deleting is where the care goes: no key may be deleted on
 * the word of a replica that lags, or because it was a stub a moment ago. */
#include "store/redis/records.h"

#include <stdlib.h>

/* ---- Reading ---- */

void sn_record_take_value(sn_record *record, const sn_reply *value) {
    record->size = value->type == SN_STRING ? sn_min(value->size, sizeof record->bytes) : 0;
    record->found = record->size > 0 || value->type == SN_ERROR;
    if (record->size > 0) {
        memcpy(record->bytes, value->text, record->size);
    }
}

/* GET will not do: until the filter is open, the key may be someone else's, and huge. */
static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    const sn_key *key = &((sn_record *)exchange)->key;
    sn_write(writer, "GETRANGE %b 0 %u", key->text, key->size, (uint64_t)SN_LONGEST_RECORD);
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_reply_check_range(reply));
    if (!sn_reply_is_error(reply, "WRONGTYPE")) {
        SN_TRY(sn_reply_expect(reply, SN_STRING));
        if (reply->size > SN_LONGEST_RECORD + 1) {
            return sn_reply_malformed();
        }
    }
    sn_record_take_value((sn_record *)exchange, reply);
    return SEEN_OK;
}

seen_status sn_records_read(sn_redis *redis, sn_record *records, size_t count) {
    static const sn_exchange_ops operations = {encode_read, decode_read};
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        records[i].exchange = (sn_exchange){.ops = &operations, .slot = records[i].key.slot};
        sn_exchanges_push(&exchanges, &records[i].exchange);
    }
    return sn_client_run(redis->client, exchanges);
}

/* Whether the master's value starts with other bytes than the record has. They are read by
 * BITFIELD, which a proxy takes for a write, and so sends to the master. A master at maxmemory
 * refuses BITFIELD, and must still allow a drop. So if the read fails, this returns false. */
static bool master_differs(sn_redis *redis, const sn_record *record) {
    enum {
        WORDS = SN_ROOT_SIZE / 8
    };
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
    if (sn_client_try(redis->client, sn_one_exchange(&call.exchange)) == SEEN_OK &&
        sn_reply_expect_integers(call.reply, WORDS) == SEEN_OK) {
        for (size_t word = 0; word < WORDS; word++) {
            differs |= (uint64_t)call.reply[1 + word].integer != sn_get(padded + word * 8, 8);
        }
    }
    sn_call_free(&call);
    return differs;
}

/* The master may differ only because another worker has written since our read. So the record is
 * read again, and reads are known to lag only if the second read still gives the old value. */
seen_status sn_record_read_confirmed(sn_redis *redis, sn_record *record) {
    enum {
        ROUNDS = 3
    };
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

seen_status sn_record_lost(const sn_redis *redis, const sn_key *key) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost its metadata: the key %s is missing, so the filter was dropped, "
                   "flushed or evicted",
                   redis->store.location->display, key->text);
}

/* ---- Writing and deleting ---- */

/* Checks a reply's type, and frees the reply. Nil passes too: it is the reply to a SET NX that
 * finds the key. */
static seen_status check_and_free(sn_reply *reply, sn_reply_type type) {
    seen_status status = reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, type);
    free(reply);
    return status;
}

seen_status sn_record_write(sn_redis *redis, const sn_key *key, const uint8_t *bytes, size_t size,
                            bool replace) {
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key->slot, .durable = true}, &reply,
                          replace ? "SET %b %b" : "SET %b %b NX", key->text, key->size, bytes,
                          size));
    return check_and_free(reply, SN_STATUS);
}

seen_status sn_write_anchor(sn_redis *redis) {
    sn_key key;
    sn_anchor_key(redis, &key);
    return sn_record_write(redis, &key, redis->root, SN_ROOT_SIZE, true);
}

seen_status sn_key_delete(sn_redis *redis, const sn_key *key) {
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key->slot}, &reply, "DEL %b",
                          key->text, key->size));
    return check_and_free(reply, SN_INTEGER);
}

typedef struct unlinking {
    sn_exchange exchange;
    const sn_key *key;
} unlinking;

/* If UNLINK is refused, a second stage uses DEL, so that any user can drop a filter. */
static void encode_unlink(sn_exchange *exchange, sn_writer *writer) {
    const sn_key *key = ((unlinking *)exchange)->key;
    sn_write(writer, exchange->stage == 0 ? "UNLINK %b" : "DEL %b", key->text, key->size);
}

static seen_status decode_unlink(sn_exchange *exchange, const sn_reply *reply) {
    if (exchange->stage == 0 && reply->type == SN_ERROR) {
        exchange->stage++;
        return SEEN_OK;
    }
    return sn_reply_expect(reply, SN_INTEGER);
}

seen_status sn_keys_unlink(sn_redis *redis, const sn_key *keys, size_t count) {
    static const sn_exchange_ops operations = {encode_unlink, decode_unlink};
    unlinking *unlinkings = calloc(count, sizeof *unlinkings);
    if (unlinkings == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        unlinkings[i] = (unlinking){{.ops = &operations, .slot = keys[i].slot}, &keys[i]};
        sn_exchanges_push(&exchanges, &unlinkings[i].exchange);
    }
    seen_status status = sn_client_run(redis->client, exchanges);
    free(unlinkings);
    return status;
}

/* ---- Removing a stub ---- */

/* A failover or a repair may put the real key back at any moment. So the key is watched and read
 * again, and is deleted in a transaction, which fails if the key has changed. Where transactions
 * are not to be had, the stub stays. That is safe, since a stub is never taken for the real key. */

enum {
    SIGNATURE_SIZE = 7
};

/* Each stage is a round trip. MULTI goes alone, because if an ACL refused it, the DEL behind it
 * would run unguarded. */
enum {
    STAGE_WATCH,
    STAGE_MULTI,
    STAGE_DELETE
};

typedef struct stub_removal {
    sn_exchange exchange;
    const sn_key *key;
    uint64_t signature_at;
    bool any_signature;
    bool is_stub; /* by the read that followed WATCH */
} stub_removal;

static void encode_removal(sn_exchange *exchange, sn_writer *writer) {
    const stub_removal *removal = (stub_removal *)exchange;
    switch (exchange->stage) {
    case STAGE_WATCH:
        sn_write(writer, "WATCH %s", removal->key->text);
        sn_write(writer, "GETRANGE %s %u %u", removal->key->text, removal->signature_at,
                 removal->signature_at + SIGNATURE_SIZE - 1);
        break;
    case STAGE_MULTI:
        sn_write(writer, "MULTI");
        break;
    default: /* Even with nothing to delete, EXEC is needed to end the watch. */
        if (removal->is_stub) {
            sn_write(writer, "DEL %s", removal->key->text);
        }
        sn_write(writer, "EXEC");
    }
}

/* The exchange goes on to the next stage only if the server accepted WATCH or MULTI. */
static seen_status decode_removal(sn_exchange *exchange, const sn_reply *replies) {
    stub_removal *removal = (stub_removal *)exchange;
    if (exchange->stage == STAGE_WATCH) {
        const sn_reply *signature = sn_reply_next(replies);
        removal->is_stub =
            signature->type == SN_STRING && signature->size == SIGNATURE_SIZE &&
            (removal->any_signature || sn_get((uint8_t *)signature->text, SIGNATURE_SIZE) == 0);
    }
    if (exchange->stage != STAGE_DELETE && replies->type == SN_STATUS) {
        exchange->stage++;
    }
    return SEEN_OK;
}

void sn_remove_stub(sn_redis *redis, const sn_key *key, size_t signature_at, bool any_signature) {
    static const sn_exchange_ops operations = {encode_removal, decode_removal};
    if (redis->place->address.proxy) {
        return;
    }
    stub_removal removal = {.exchange = {.ops = &operations, .slot = key->slot},
                            .key = key,
                            .signature_at = signature_at,
                            .any_signature = any_signature};
    sn_failure last_error = {0};
    sn_failure_keep(&last_error, SEEN_ERR_LOST);
    (void)sn_client_try(redis->client, sn_one_exchange(&removal.exchange));
    (void)sn_failure_restore(&last_error);
}
