/* The small keys: the root, the marks and each layer's record. */
#include <stdlib.h>

#include "store/redis/redis.h"

static void encode_read(sn_job *job, sn_writer *writer) {
    const sn_key *key = &((sn_record *)job)->key;
    /* Not GET, as the key may be someone else's, and huge. */
    sn_write(writer, "GETRANGE %b 0 %u", key->text, key->size, (uint64_t)SN_ROOT_SIZE);
}

static seen_status decode_read(sn_job *job, const sn_reply *reply) {
    sn_record *record = (sn_record *)job;
    record->found = sn_reply_is_error(reply, "WRONGTYPE");
    record->size = 0;
    if (record->found) {
        return SEEN_OK;
    }
    SN_TRY(sn_reply_expect(reply, SN_STRING));
    if (reply->size > sizeof record->bytes) {
        return sn_reply_malformed();
    }
    record->found = reply->size > 0;
    record->size = reply->size;
    memcpy(record->bytes, reply->text, reply->size);
    return SEEN_OK;
}

static sn_job *read_job(sn_record *record) {
    static const sn_job_ops operations = {encode_read, decode_read};
    record->job = (sn_job){.ops = &operations, .slot = record->key.slot};
    return &record->job;
}

seen_status sn_record_read(sn_redis *redis, sn_record *record) {
    sn_job *job = read_job(record);
    return sn_client_run(redis->client, (sn_jobs){job, job});
}

/* Frees the reply. A SET NX that finds the key answers nil, which is no failure. */
static seen_status finish_call(seen_status status, sn_reply *reply, sn_reply_type type) {
    if (status == SEEN_OK && reply->type != SN_NIL) {
        status = sn_reply_expect(reply, type);
    }
    free(reply);
    return status;
}

seen_status sn_record_write(sn_redis *redis, const sn_key *key, const uint8_t *bytes, size_t size,
                            bool replace) {
    sn_reply *reply;
    seen_status status =
        sn_client_call(redis->client, (sn_job){.slot = key->slot, .durable = true}, &reply,
                       replace ? "SET %b %b" : "SET %b %b NX", key->text, key->size, bytes, size);
    return finish_call(status, reply, SN_STATUS);
}

seen_status sn_key_delete(sn_redis *redis, const sn_key *key) {
    sn_reply *reply;
    seen_status status = sn_client_call(redis->client, (sn_job){.slot = key->slot}, &reply,
                                        "DEL %b", key->text, key->size);
    return finish_call(status, reply, SN_INTEGER);
}

void sn_root_check_start(sn_redis *redis, sn_root_check *check, sn_jobs *jobs) {
    sn_root_key(redis, redis->binding, &check->root.key);
    sn_marks_key(redis, redis->id, &check->marks.key);
    sn_jobs_push(jobs, read_job(&check->marks));
    sn_jobs_push(jobs, read_job(&check->root));
}

static seen_status metadata_lost(const sn_redis *redis, const sn_key *key) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost its metadata: the key %s is missing, so the filter was dropped, "
                   "flushed or evicted",
                   redis->store.address->display, key->text);
}

seen_status sn_root_check_finish(sn_redis *redis, const sn_root_check *check, sn_marks *marks) {
    if (!check->root.found) {
        return metadata_lost(redis, &check->root.key);
    }
    if (check->root.size != SN_ROOT_SIZE ||
        memcmp(check->root.bytes, redis->root, SN_ROOT_SIZE) != 0) {
        return sn_store_replaced(&redis->store);
    }
    /* Raising a mark in a missing key makes one of zeros. */
    if (!check->marks.found || (check->marks.size > 0 && check->marks.bytes[0] == 0)) {
        return metadata_lost(redis, &check->marks.key);
    }
    if (!sn_marks_decode(check->marks.bytes, check->marks.size, marks)) {
        return sn_store_damaged(&redis->store, "its marks do not decode");
    }
    atomic_store_explicit(&redis->leased, marks->at[SN_LEASED] != 0, memory_order_relaxed);
    return SEEN_OK;
}

seen_status sn_redis_read_marks(sn_store *store, sn_marks *marks) {
    sn_redis *redis = sn_redis_of(store);
    sn_root_check check;
    sn_jobs jobs = {0};
    sn_root_check_start(redis, &check, &jobs);
    SN_TRY(sn_client_run(redis->client, jobs));
    return sn_root_check_finish(redis, &check, marks);
}

/* A saturating subtraction and then an addition leave the larger of the two values, atomically and
 * with no script or transaction. */
seen_status sn_redis_raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_marks_key(redis, redis->id, &key);
    uint64_t bit = sn_mark_offset(mark) * 8 + 1;
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, (sn_job){.slot = key.slot, .durable = true}, &reply,
                          "BITFIELD %b GET u8 0 OVERFLOW SAT INCRBY u63 %u %d INCRBY u63 %u %u",
                          key.text, key.size, bit, -(int64_t)value, bit, value));
    seen_status status = sn_reply_expect_integers(reply, 3);
    if (status == SEEN_OK && reply[1].integer == 0) {
        sn_remove_stub(redis, &key, 0, false);
        status = metadata_lost(redis, &key);
    }
    free(reply);
    return status;
}

static seen_status decode_layer(sn_redis *redis, const sn_record *record, uint64_t number,
                                sn_layer *layer) {
    if (!record->found) {
        (void)metadata_lost(redis, &record->key);
        return SEEN_ERR_NOT_FOUND;
    }
    if (!sn_layer_decode(record->bytes, record->size, layer) || layer->number != number) {
        return sn_store_damaged(&redis->store, "a layer's record does not decode");
    }
    return SEEN_OK;
}

seen_status sn_redis_read_layers_of(sn_redis *redis, uint64_t id, uint64_t first, size_t count,
                                    sn_layer *layers) {
    sn_record *records = calloc(count + 1, sizeof *records);
    if (records == NULL) {
        return sn_out_of_memory();
    }
    sn_jobs jobs = {0};
    for (size_t i = 0; i < count; i++) {
        sn_layer_key(redis, id, first + i, &records[i].key);
        sn_jobs_push(&jobs, read_job(&records[i]));
    }
    seen_status status = sn_client_run(redis->client, jobs);
    for (size_t i = 0; i < count && status == SEEN_OK; i++) {
        status = decode_layer(redis, &records[i], first + i, &layers[i]);
    }
    free(records);
    return status;
}

seen_status sn_redis_read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    return sn_redis_read_layers_of(sn_redis_of(store), sn_redis_of(store)->id, first, count,
                                   layers);
}
