/* Opens, creates, publishes and destroys a filter in Redis.
 *
 * Three lasting keys depend only on the filter's name:
 *
 *   - The *root* has the parameters and the random id of the filter that is at the address.
 *   - The *anchor* is a copy of the root in another slot. It tells a filter whose root was lost
 *     from a filter that never was.
 *   - The *spare root* is the root of a filter that is not at the address: a copy that is being
 *     built, or a replaced filter that is being deleted.
 *
 * Every other key carries the id. So a worker that outlives a filter cannot write into the filter's
 * successor, and a copy can be built beside the filter that it will replace. Publishing the copy
 * is then one write, to the root. */
#include "store/redis/lifecycle.h"

#include <stdlib.h>

#include "place/probes.h"
#include "place/scan.h"
#include "store/redis/layers.h"
#include "store/redis/log.h"
#include "store/redis/marks.h"
#include "store/redis/sectors.h"

/* These read the spare root if `binding` is SN_STAGED, and otherwise the root. */
static seen_status read_root(sn_redis *redis, sn_binding binding, sn_record *record) {
    sn_root_key(redis, binding, &record->key);
    return sn_record_read(redis, record);
}

static seen_status read_root_confirmed(sn_redis *redis, sn_binding binding, sn_record *record) {
    sn_root_key(redis, binding, &record->key);
    return sn_record_read_confirmed(redis, record);
}

static seen_status read_anchor(sn_redis *redis, sn_record *anchor) {
    sn_anchor_key(redis, &anchor->key);
    return sn_record_read(redis, anchor);
}

/* Returns whether the record is a sound root. `root` is of use only if so. */
static bool decode_root(const sn_record *record, sn_root *root) {
    return sn_root_decode(record->bytes, record->size, root) == SN_DECODED;
}

static void bind_to(sn_redis *redis, const sn_root *root) {
    redis->id = root->id;
    redis->id_known = true;
    redis->mirrored = root->mirrored;
    sn_log_key(redis, root->id, &redis->log_key);
}

/* ---- Opening ---- */

/* Fails, and says why there is no filter. A key with the filter's bare name may be a filter in
 * another layout. A worker that has forgotten layout=java must not start afresh beside its history,
 * so that case is not SEEN_ERR_NOT_FOUND. */
static seen_status explain_missing(sn_redis *redis) {
    enum {
        JAVA_MIN_SIZE = 1 << 20 /* A Java filter's key is large from its first item on. */
    };
    const sn_location *location = redis->store.location;
    /* A named user may have an ACL, which would log a look at a key outside ours as a violation. */
    if (redis->place->address.credentials.user != NULL) {
        return sn_store_missing(&redis->store);
    }
    sn_reply *length;
    SN_TRY(sn_client_call(
        redis->client, &(sn_exchange){.slot = sn_key_slot(location->name, strlen(location->name))},
        &length, "STRLEN %s", location->name));
    redis->store.foreign = length->type == SN_INTEGER && length->integer >= JAVA_MIN_SIZE;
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
        redis->found_keys = true;
        /* Another worker may have written both the root and the anchor since our first read. */
        SN_TRY(read_root(redis, SN_LIVE, &record));
    }
    if (!record.found) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost its metadata: the key %s is missing, but others remain; "
                       "restore a backup, or `seen drop` it to start afresh",
                       store->location->display, record.key.text);
    }
    redis->found_keys = true;
    SN_TRY(sn_store_decode_root(store, record.bytes, record.size, root));
    memcpy(redis->root, record.bytes, SN_ROOT_SIZE);
    bind_to(redis, root);
    return sn_check_forced_module(store->location);
}

/* ---- Deleting a filter's keys ---- */

/* Deletes one page of the keys that SCAN has found, in one round trip. */
static seen_status delete_scanned_keys(void *context, const sn_reply *keys, size_t count) {
    sn_redis *redis = context;
    redis->found_keys = true;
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
        if (status == SEEN_OK) {
            status = sn_reply_expect(calls[i].reply, SN_INTEGER);
        }
        sn_call_free(&calls[i]);
    }
    free(calls);
    return status;
}

/* Deletes every key that carries `id`. With NULL, it deletes all that any filter of the name has
 * left, except the root. */
static seen_status scan_and_delete(sn_redis *redis, const uint64_t *id) {
    /* The scan may have to find the masters by reading keys. It gives those keys this prefix,
     * "seen:NAME:", because an ACL may allow only this filter's keys. */
    sn_key prefix;
    sn_key_pattern(redis, NULL, false, &prefix);
    prefix.text[prefix.size - 1] = '\0'; /* drops the pattern's star */
    sn_key pattern;
    sn_key_pattern(redis, id, false, &pattern);
    SN_TRY(sn_scan_keys(redis->place, pattern.text, prefix.text, delete_scanned_keys, redis));
    sn_key_pattern(redis, id, true, &pattern);
    return sn_scan_keys(redis->place, pattern.text, prefix.text, delete_scanned_keys, redis);
}

/* The marks go first, since every worker stops once they are gone. */
static seen_status delete_small_keys(sn_redis *redis, uint64_t id) {
    sn_key key;
    sn_marks_key(redis, id, &key);
    SN_TRY(sn_key_delete(redis, &key));
    sn_hints_key(redis, id, &key);
    SN_TRY(sn_key_delete(redis, &key));
    sn_fallback_key(redis, id, &key);
    SN_TRY(sn_key_delete(redis, &key));
    sn_segment_key(redis, id, 0, &key); /* A log may have been begun before any mark says so. */
    return sn_key_delete(redis, &key);
}

/* Deletes the layers that `marks` name, and the next layer, which may have been begun. It stops,
 * and sets `must_scan`, if a lost or damaged record leaves a layer's shards unknown. */
static seen_status delete_layers(sn_redis *redis, uint64_t id, const sn_marks *marks,
                                 bool *must_scan) {
    for (uint64_t number = marks->at[SN_SWEPT]; number <= marks->at[SN_MADE]; number++) {
        sn_layer layer;
        seen_status status = sn_read_layers_of(redis, id, number, 1, &layer);
        bool is_in_chain = number >= marks->at[SN_RETIRED] && number < marks->at[SN_MADE];
        if (status == SEEN_ERR_FORMAT || (status == SEEN_ERR_NOT_FOUND && is_in_chain)) {
            *must_scan = true;
            return SEEN_OK;
        }
        if (status != SEEN_ERR_NOT_FOUND) {
            SN_TRY(status);
            SN_TRY(sn_remove_layer_of(redis, id, &layer));
        }
    }
    return SEEN_OK;
}

/* Deletes all the keys that carry this id. SCAN is slow on a large server, so it is used only if
 * there may be keys that no record names: leases, a queue, a lost layer's shards, or the log of
 * release 1.1. A mirrored filter's log goes first, since that stops its workers. */
static seen_status delete_contents(sn_redis *redis, uint64_t id, bool mirrored) {
    sn_record record;
    sn_marks_key(redis, id, &record.key);
    SN_TRY(sn_record_read_confirmed(redis, &record));
    sn_marks marks = {0};
    bool must_scan = !sn_marks_decode(record.bytes, record.size, &marks);
    SN_TRY(mirrored ? sn_delete_log(redis, id) : SEEN_OK);
    SN_TRY(delete_small_keys(redis, id));
    if (mirrored) {
        /* A worker that was creating the filter may have begun its log while it still had marks. */
        SN_TRY(sn_delete_log(redis, id));
        SN_TRY(sn_delete_sectors(redis, id));
    }
    if (!must_scan) {
        SN_TRY(delete_layers(redis, id, &marks, &must_scan));
    }
    sn_queue_key(redis, id, &record.key);
    SN_TRY(sn_record_read(redis, &record));
    bool has_queue = record.found || marks.at[SN_HAS_QUEUE] != 0;
    bool has_log = marks.at[SN_LOG_MADE] != 0;
    /* A proxy has no SCAN, and leases expire by themselves. */
    bool has_leases = marks.at[SN_LEASED] != 0 && !redis->place->address.proxy;
    return must_scan || has_queue || has_log || has_leases ? scan_and_delete(redis, &id) : SEEN_OK;
}

/* Deletes the spare root, and its filter unless that has been published. Whoever next copies to the
 * name, or drops it, so clears up after a copy that crashed. */
static seen_status discard_spare(sn_redis *redis) {
    sn_record spare;
    SN_TRY(read_root(redis, SN_STAGED, &spare));
    if (!spare.found) {
        return SEEN_OK;
    }
    sn_record live;
    SN_TRY(read_root_confirmed(redis, SN_LIVE, &live));
    sn_root spare_root;
    sn_root live_root;
    if (decode_root(&spare, &spare_root) &&
        !(decode_root(&live, &live_root) && live_root.id == spare_root.id)) {
        SN_TRY(delete_contents(redis, spare_root.id, spare_root.mirrored));
    }
    return sn_key_delete(redis, &spare.key);
}

/* ---- Creating and publishing ---- */

static bool is_our_root(const sn_redis *redis, const sn_record *record) {
    return record->size == SN_ROOT_SIZE && memcmp(record->bytes, redis->root, SN_ROOT_SIZE) == 0;
}

/* Reads back the root that we have tried to write, and fails with SEEN_ERR_EXISTS unless it is
 * ours. This also settles a write whose reply was lost. `taken` is set only if another root is
 * there. A read that finds no root proves nothing, so the caller must delete nothing on that
 * account. */
static seen_status verify_root(sn_redis *redis, sn_binding binding, bool *taken) {
    sn_record stored;
    SN_TRY(read_root(redis, binding, &stored));
    if (!is_our_root(redis, &stored)) {
        SN_TRY(read_root_confirmed(redis, binding, &stored));
    }
    if (is_our_root(redis, &stored)) {
        return SEEN_OK;
    }
    *taken = stored.found;
    return sn_store_exists(&redis->store);
}

static seen_status write_root(sn_redis *redis, sn_binding binding, bool replace, bool *taken) {
    sn_key key;
    sn_root_key(redis, binding, &key);
    SN_TRY(sn_record_write(redis, &key, redis->root, SN_ROOT_SIZE, replace));
    return verify_root(redis, binding, taken);
}

/* The marks are written no later than the root, so a root that has no marks has lost them. MSETNX
 * writes both at once. Through a proxy, which may not pass MSETNX, the marks go first. */
static seen_status write_root_and_marks(sn_redis *redis, const sn_key *marks_key, bool *taken) {
    uint8_t marks[SN_MARKS_SIZE];
    sn_marks_encode(marks);
    if (redis->place->address.proxy) {
        SN_TRY(sn_record_write(redis, marks_key, marks, sizeof marks, false));
        return write_root(redis, redis->binding, false, taken);
    }
    sn_key key;
    sn_root_key(redis, redis->binding, &key);
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
                          "MSETNX %s %b %s %b", key.text, redis->root, sizeof redis->root,
                          marks_key->text, marks, sizeof marks));
    seen_status status = sn_reply_expect(reply, SN_INTEGER);
    free(reply);
    return status == SEEN_OK ? verify_root(redis, redis->binding, taken) : status;
}

seen_status sn_redis_create(sn_store *store, const sn_root *root, bool staged) {
    sn_redis *redis = sn_redis_of(store);
    SN_TRY(sn_check_forced_module(store->location));
    if (staged) {
        SN_TRY(discard_spare(redis));
    }
    bind_to(redis, root);
    redis->binding = staged ? SN_STAGED : SN_LIVE;
    sn_root_encode(root, redis->root);
    sn_key marks_key;
    sn_marks_key(redis, redis->id, &marks_key);
    sn_failure failure = {0};
    bool taken = false;
    sn_failure_keep(&failure, write_root_and_marks(redis, &marks_key, &taken));
    if (taken) { /* Another filter has the name, so any marks that we wrote are of no use. */
        (void)sn_key_delete(redis, &marks_key);
    }
    return sn_failure_restore(&failure);
}

/* Writes the staged copy's root as the root. The replaced filter's root then becomes the spare, so
 * that its keys can still be found if we crash while deleting them. */
seen_status sn_redis_publish(sn_store *store, bool overwrite) {
    sn_redis *redis = sn_redis_of(store);
    sn_marks marks;
    SN_TRY(sn_redis_read_marks(store, &marks)); /* This fails if the copy has been discarded. */
    sn_record old;
    sn_root old_root;
    SN_TRY(read_root_confirmed(redis, SN_LIVE, &old));
    if (!decode_root(&old, &old_root)) {
        SN_TRY(read_anchor(redis, &old));
    }
    redis->binding = SN_PUBLISHING;
    bool taken = false;
    seen_status status = write_root(redis, SN_LIVE, overwrite, &taken);
    if (taken) {
        redis->binding = SN_STAGED;
    }
    SN_TRY(status);
    SN_TRY(sn_write_anchor(redis));
    if (decode_root(&old, &old_root)) {
        sn_key spare;
        sn_root_key(redis, SN_STAGED, &spare);
        SN_TRY(sn_record_write(redis, &spare, old.bytes, old.size, true));
    }
    return discard_spare(redis);
}

/* ---- Destroying ---- */

/* Deletes the root or the anchor whose key `record` has, unless it is another filter's by now. */
static seen_status delete_if_ours(sn_redis *redis, sn_record *record) {
    SN_TRY(sn_record_read_confirmed(redis, record));
    sn_root root;
    bool is_anothers = redis->id_known && decode_root(record, &root) && root.id != redis->id;
    return is_anothers ? SEEN_OK : sn_key_delete(redis, &record->key);
}

/* The root goes last, so that a drop which is interrupted can be repeated. */
seen_status sn_redis_destroy(sn_store *store) {
    sn_redis *redis = sn_redis_of(store);
    if (redis->binding == SN_PUBLISHING) {
        return SEEN_OK; /* Workers may be using the copy, even if publishing seemed to fail. */
    }
    sn_record record;
    if (!redis->id_known) {
        SN_TRY(read_anchor(redis, &record));
        sn_root root;
        if (decode_root(&record, &root)) {
            bind_to(redis, &root);
        }
    }
    SN_TRY(redis->id_known ? delete_contents(redis, redis->id, redis->mirrored)
                           : scan_and_delete(redis, NULL));
    if (!redis->id_known && !redis->found_keys) {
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
