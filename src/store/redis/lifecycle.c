/* Only the root, the anchor and the spare root have fixed names; every other key carries the
 * filter's id. So a worker that outlives a filter cannot write into its successor, and a copy can
 * be built beside the filter that it will replace. */
#include "store/redis/lifecycle.h"

#include <stdlib.h>

#include "place/probes.h"
#include "place/scan.h"
#include "store/redis/confirm.h"
#include "store/redis/layers.h"
#include "store/redis/records.h"

static seen_status read_root(sn_redis *redis, sn_binding binding, sn_record *record) {
    sn_root_key(redis, binding, &record->key);
    return sn_record_read(redis, record);
}

static seen_status read_root_confirmed(sn_redis *redis, sn_binding binding, sn_record *record) {
    sn_root_key(redis, binding, &record->key);
    return sn_record_read_confirmed(redis, record);
}

static bool holds_root(const sn_record *record, uint64_t *id) {
    sn_root root;
    if (sn_root_decode(record->bytes, record->size, &root) != SN_DECODED) {
        return false;
    }
    *id = root.id;
    return true;
}

static seen_status read_anchor(sn_redis *redis, sn_record *anchor) {
    sn_anchor_key(redis, &anchor->key);
    return sn_record_read(redis, anchor);
}

/* A worker that forgot layout=java must not start afresh beside its history. The Java class's key
 * is large from its first item on. */
static seen_status explain_missing(sn_redis *redis) {
    enum {
        LARGE = 1 << 20
    };
    const sn_location *location = redis->store.location;
    if (redis->place->address.credentials.user !=
        NULL) { /* an ACL would log a look outside our keys */
        return sn_store_missing(&redis->store);
    }
    sn_reply *length;
    SN_TRY(sn_client_call(
        redis->client, &(sn_exchange){.slot = sn_key_slot(location->name, strlen(location->name))},
        &length, "STRLEN %s", location->name));
    redis->store.foreign = length->type == SN_INTEGER && length->integer >= LARGE;
    bool other_type = sn_reply_is_error(length, "WRONGTYPE");
    free(length);
    if (other_type) {
        return sn_fail(SEEN_ERR_NOT_FOUND,
                       "there is no filter at %s, but a key of another type has that name: add "
                       "?layout=redisbloom if it is a RedisBloom filter",
                       location->display);
    }
    if (redis->store.foreign) {
        return sn_fail(SEEN_ERR_FORMAT,
                       "%s is not a seen filter, but a large string has that name: add "
                       "?layout=java if it is a Java filter, or choose another name",
                       location->display);
    }
    return sn_store_missing(&redis->store);
}

seen_status sn_redis_open(sn_store *store, sn_root *root) {
    sn_redis *redis = sn_redis_of(store);
    sn_record record;
    redis->binding = SN_LIVE;
    redis->id_known = false;
    SN_TRY(read_root(redis, SN_LIVE, &record));
    if (!record.found) {
        sn_record anchor;
        SN_TRY(read_anchor(redis, &anchor));
        if (!anchor.found) {
            return explain_missing(redis);
        }
        redis->found = true;
        /* A creator may have written both since our first look. */
        SN_TRY(read_root(redis, SN_LIVE, &record));
    }
    if (!record.found) {
        return sn_fail(
            SEEN_ERR_LOST,
            "%s has lost its metadata: the key %s is missing, but others remain; restore "
            "a backup, or `seen drop` it to start afresh",
            store->location->display, record.key.text);
    }
    redis->found = true;
    SN_TRY(sn_store_decode_root(store, record.bytes, record.size, root));
    memcpy(redis->root, record.bytes, SN_ROOT_SIZE);
    redis->id = root->id;
    redis->id_known = true;
    return sn_check_forced_module(store->location);
}

static seen_status delete_page(void *context, const sn_reply *keys, size_t count) {
    sn_redis *redis = context;
    redis->found = true;
    sn_call *calls = calloc(count, sizeof *calls);
    if (calls == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        sn_call_init(&calls[i], sn_key_slot(keys[i].text, keys[i].size));
        sn_write(&calls[i].request, "DEL %b", keys[i].text, (size_t)keys[i].size);
        sn_exchanges_push(&exchanges, &calls[i].exchange);
    }
    seen_status status = sn_client_run(redis->client, exchanges);
    for (size_t i = 0; i < count; i++) {
        status = status == SEEN_OK ? sn_reply_expect(calls[i].reply, SN_INTEGER) : status;
        sn_call_free(&calls[i]);
    }
    free(calls);
    return status;
}

static seen_status delete_by_pattern(sn_redis *redis, const uint64_t *id) {
    sn_key prefix;
    sn_key_pattern(redis, NULL, false, &prefix);
    prefix.text[prefix.size - 1] = '\0'; /* its star; an ACL may allow only this filter's keys */
    for (int beside_root = 0; beside_root < 2; beside_root++) {
        sn_key pattern;
        sn_key_pattern(redis, id, beside_root, &pattern);
        SN_TRY(sn_scan_keys(redis->place, pattern.text, prefix.text, delete_page, redis));
    }
    return SEEN_OK;
}

/* Deletes the keys that carry this id. The marks go first, which stops every worker. SCAN is slow
 * on a large server, so it is only for keys that no record names. */
static seen_status delete_contents(sn_redis *redis, uint64_t id) {
    sn_record record;
    sn_marks marks = {0};
    sn_marks_key(redis, id, &record.key);
    SN_TRY(sn_record_read_confirmed(redis, &record));
    bool whole = sn_marks_decode(record.bytes, record.size, &marks);
    SN_TRY(sn_key_delete(redis, &record.key));
    sn_hints_key(redis, id, &record.key);
    SN_TRY(sn_key_delete(redis, &record.key));
    sn_fallback_key(redis, id, &record.key);
    SN_TRY(sn_key_delete(redis, &record.key));
    sn_segment_key(redis, id, 0, &record.key); /* it may have been begun, with no mark yet */
    SN_TRY(sn_key_delete(redis, &record.key));
    /* The layer at the made mark may have been begun. */
    for (uint64_t number = marks.at[SN_SWEPT]; whole && number <= marks.at[SN_MADE]; number++) {
        sn_layer layer;
        seen_status status = sn_redis_read_layers_of(redis, id, number, 1, &layer);
        if (status == SEEN_OK) {
            SN_TRY(sn_redis_delete_layer(redis, id, &layer));
        } else if (status == SEEN_ERR_NOT_FOUND) {
            whole = number == marks.at[SN_MADE] || number < marks.at[SN_RETIRED];
        } else if (status == SEEN_ERR_FORMAT) {
            whole = false;
        } else {
            return status;
        }
    }
    bool has_leases = marks.at[SN_LEASED] != 0 && !redis->place->address.proxy;
    sn_queue_key(redis, id, &record.key);
    SN_TRY(sn_record_read(redis, &record));
    bool has_more = has_leases || marks.at[SN_LOG_MADE] != 0 || record.found;
    return whole && !has_more ? SEEN_OK : delete_by_pattern(redis, &id);
}

/* The spare root is a copy under way, or a replaced filter on its way out. Whoever next copies to
 * the name or drops it deletes what a crash left there. */
static seen_status discard_spare(sn_redis *redis) {
    sn_record spare;
    sn_record live;
    uint64_t spare_id;
    uint64_t live_id;
    SN_TRY(read_root(redis, SN_STAGED, &spare));
    if (!spare.found) {
        return SEEN_OK;
    }
    SN_TRY(read_root_confirmed(redis, SN_LIVE, &live));
    if (holds_root(&spare, &spare_id) && !(holds_root(&live, &live_id) && live_id == spare_id)) {
        SN_TRY(delete_contents(redis, spare_id));
    }
    return sn_key_delete(redis, &spare.key);
}

static bool is_our_root(const sn_redis *redis, const sn_record *record) {
    return record->size == SN_ROOT_SIZE && memcmp(record->bytes, redis->root, SN_ROOT_SIZE) == 0;
}

/* Reading the root back also settles a write whose reply was lost. `taken` says that another root
 * is there. A read that finds none proves nothing, so nothing may be deleted on it. */
static seen_status confirm_root(sn_redis *redis, sn_binding binding, bool *taken) {
    sn_record stored;
    SN_TRY(read_root(redis, binding, &stored));
    SN_TRY(is_our_root(redis, &stored) ? SEEN_OK : read_root_confirmed(redis, binding, &stored));
    *taken = stored.found && !is_our_root(redis, &stored);
    return is_our_root(redis, &stored) ? SEEN_OK : sn_store_exists(&redis->store);
}

static seen_status place_root(sn_redis *redis, sn_binding binding, bool replace, bool *taken) {
    sn_key key;
    sn_root_key(redis, binding, &key);
    SN_TRY(sn_record_write(redis, &key, redis->root, SN_ROOT_SIZE, replace));
    return confirm_root(redis, binding, taken);
}

/* The marks come no later than the root, so that a root with none has lost them. */
static seen_status place_root_and_marks(sn_redis *redis, const sn_key *marks_key, bool *taken) {
    uint8_t marks[SN_MARKS_SIZE];
    sn_marks_encode(marks);
    if (redis->place->address.proxy) {
        SN_TRY(sn_record_write(redis, marks_key, marks, sizeof marks, false));
        return place_root(redis, redis->binding, false, taken);
    }
    sn_key key;
    sn_root_key(redis, redis->binding, &key);
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
                          "MSETNX %s %b %s %b", key.text, redis->root, sizeof redis->root,
                          marks_key->text, marks, sizeof marks));
    seen_status status = sn_reply_expect(reply, SN_INTEGER);
    free(reply);
    return status == SEEN_OK ? confirm_root(redis, redis->binding, taken) : status;
}

seen_status sn_redis_create(sn_store *store, const sn_root *root, bool staged) {
    sn_redis *redis = sn_redis_of(store);
    SN_TRY(sn_check_forced_module(store->location));
    if (staged) {
        SN_TRY(discard_spare(redis));
    }
    redis->id = root->id;
    redis->id_known = true;
    redis->binding = staged ? SN_STAGED : SN_LIVE;
    sn_root_encode(root, redis->root);
    sn_key key;
    sn_marks_key(redis, redis->id, &key);
    sn_failure failure = {0};
    bool taken = false;
    sn_failure_keep(&failure, place_root_and_marks(redis, &key, &taken));
    if (taken) {
        (void)sn_key_delete(redis, &key);
    }
    return sn_failure_restore(&failure);
}

seen_status sn_redis_publish(sn_store *store, bool overwrite) {
    sn_redis *redis = sn_redis_of(store);
    sn_marks marks;
    sn_record old;
    uint64_t old_id;
    SN_TRY(sn_redis_read_marks(store, &marks));
    SN_TRY(read_root_confirmed(redis, SN_LIVE, &old));
    if (!holds_root(&old, &old_id)) {
        SN_TRY(read_anchor(redis, &old));
    }
    redis->binding = SN_PUBLISHING;
    bool taken = false;
    seen_status status = place_root(redis, SN_LIVE, overwrite, &taken);
    if (taken) {
        redis->binding = SN_STAGED;
    }
    SN_TRY(status);
    SN_TRY(sn_redis_write_anchor(redis));
    if (holds_root(&old, &old_id)) {
        sn_key spare;
        sn_root_key(redis, SN_STAGED, &spare);
        SN_TRY(sn_record_write(redis, &spare, old.bytes, old.size, true));
    }
    return discard_spare(redis);
}

/* Deletes a root or an anchor, unless it is another filter's by now. */
static seen_status delete_if_ours(sn_redis *redis, sn_record *record) {
    uint64_t id;
    SN_TRY(sn_record_read_confirmed(redis, record));
    bool others = redis->id_known && holds_root(record, &id) && id != redis->id;
    return others ? SEEN_OK : sn_key_delete(redis, &record->key);
}

seen_status sn_redis_destroy(sn_store *store) {
    sn_redis *redis = sn_redis_of(store);
    sn_record record;
    if (redis->binding == SN_PUBLISHING) {
        return SEEN_OK;
    }
    if (!redis->id_known) {
        SN_TRY(read_anchor(redis, &record));
        redis->id_known = holds_root(&record, &redis->id);
    }
    SN_TRY(redis->id_known ? delete_contents(redis, redis->id) : delete_by_pattern(redis, NULL));
    if (!redis->id_known && !redis->found) {
        return sn_store_missing(store);
    }
    if (redis->binding == SN_LIVE) {
        SN_TRY(discard_spare(redis));
        sn_anchor_key(redis, &record.key);
        SN_TRY(delete_if_ours(redis, &record));
    }
    sn_root_key(redis, redis->binding, &record.key);
    return delete_if_ours(redis, &record);
}
