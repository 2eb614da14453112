/* Makes a Redis store, and fills in its table of operations from the other files of this folder:
 *
 *   keys.c            names a filter's keys, and places them in the slots of a Cluster;
 *   records.c         reads, writes and deletes one small key;
 *   marks.c           checks that the root is still there, and reads and raises the marks;
 *   lifecycle.c       opens, creates, publishes and destroys a filter;
 *   shard_exchange.c  reads and checks a shard's header, for every command on a shard;
 *   layers.c          makes, seals, surveys and deletes the shards of a layer;
 *   shards.c          reads, overwrites and merges the contents of a whole shard;
 *   pass/             checks and adds items;
 *   leases.c          takes, renews and ends leases;
 *   clock.c           reads the server's clock;
 *   log.c             keeps the log and the manifest of a mirrored filter;
 *   sectors.c         keeps the sectors of its checkpoint;
 *   streams.c         has the commands on streams that those two share;
 *   segments.c        reads and deletes the log that release 1.1 kept, for its migration.
 *
 * None of them needs a script, so the store also works where EVAL is forbidden. */
#include "store/redis/redis.h"

#include <stdlib.h>

#include "place/probes.h"
#include "place/scan.h"
#include "store/redis/clock.h"
#include "store/redis/layers.h"
#include "store/redis/leases.h"
#include "store/redis/lifecycle.h"
#include "store/redis/log.h"
#include "store/redis/marks.h"
#include "store/redis/pass/pass.h"
#include "store/redis/shards.h"

/* A batch may be large enough that the bulk path pays even for a filter of a billion items. */
enum {
    BATCH_LIMIT = 1 << 26
};

static void close_store(sn_store *store) {
    sn_redis *redis = sn_redis_of(store);
    sn_send_deferred_correction(redis);
    sn_scratch_free(&redis->scratch);
    free(redis->capacity.counts);
    free(redis);
}

/* All work on whole layers begins by reading the marks, and must find the shards' counts exact. */
static seen_status correct_count_and_read_marks(sn_store *store, sn_marks *marks) {
    sn_send_deferred_correction(sn_redis_of(store));
    return sn_redis_read_marks(store, marks);
}

static seen_status read_fallback(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_fallback_key(redis, redis->id, &key);
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot}, &reply,
                          "GETRANGE %b 0 %u", key.text, key.size,
                          (uint64_t)SN_FALLBACK_RECORD_SIZE - 1));
    seen_status status = sn_reply_expect(reply, SN_STRING);
    if (status == SEEN_OK) {
        memcpy(record, reply->text, sn_min(reply->size, SN_FALLBACK_RECORD_SIZE));
    }
    free(reply);
    return status;
}

static seen_status write_fallback(sn_store *store, const uint8_t *record, size_t size) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_fallback_key(redis, redis->id, &key);
    return sn_record_write(redis, &key, record, size, true);
}

static seen_status check_room(sn_store *store, uint64_t bytes) {
    return sn_check_server_room(store->location, bytes);
}

static const sn_store_ops operations = {.close = close_store,
                                        .open = sn_redis_open,
                                        .create = sn_redis_create,
                                        .publish = sn_redis_publish,
                                        .destroy = sn_redis_destroy,
                                        .upgrade = sn_redis_upgrade,
                                        .read_marks = correct_count_and_read_marks,
                                        .raise_mark = sn_redis_raise_mark,
                                        .read_fallback = read_fallback,
                                        .write_fallback = write_fallback,
                                        .lease = sn_redis_lease,
                                        .now = sn_redis_now,
                                        .check_room = check_room,
                                        .read_layers = sn_redis_read_layers,
                                        .make_layer = sn_redis_make_layer,
                                        .seal_layer = sn_redis_seal_layer,
                                        .remove_layer = sn_redis_remove_layer,
                                        .pass = sn_redis_pass,
                                        .survey = sn_redis_survey,
                                        .read_shard = sn_redis_read_shard,
                                        .read_shards = sn_redis_read_shards,
                                        .write_shard = sn_redis_write_shard,
                                        .merge_shard = sn_redis_merge_shard,
                                        .restore_shard = sn_redis_checkpoint_shard,
                                        .repair_shard = sn_redis_repair_shard,
                                        .log = &sn_redis_log};

seen_status sn_redis_store_new(const sn_location *location, sn_store **store) {
    sn_redis *redis = calloc(1, sizeof *redis);
    if (redis == NULL) {
        return sn_out_of_memory();
    }
    redis->store = (sn_store){.ops = &operations, .location = location, .batch_limit = BATCH_LIMIT};
    redis->place = location->place;
    redis->client = redis->place->client;
    redis->waits_for_replicas = redis->place->wait_replicas > 0;
    redis->new_share = SN_WHOLE_SHARE;
    /* The store has read nothing yet, so no change of server before now concerns it. */
    redis->last_pass_epoch = sn_client_epoch(redis->client);
    pthread_mutex_init(&redis->capacity.mutex, NULL);
    sn_escape_name(location->name, redis->name);
    *store = &redis->store;
    return SEEN_OK;
}
