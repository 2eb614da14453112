/* The Redis store's table of operations. */
#include "store/redis/redis.h"

#include <stdlib.h>

#include "place/names.h"
#include "place/probes.h"
#include "store/redis/batch/batch.h"
#include "store/redis/batch/refund.h"
#include "store/redis/clock.h"
#include "store/redis/layers.h"
#include "store/redis/leases.h"
#include "store/redis/lifecycle.h"
#include "store/redis/log.h"
#include "store/redis/records.h"
#include "store/redis/shards.h"

/* Large enough that moving whole shards pays for a filter of a billion items. */
enum {
    BATCH_LIMIT = 1 << 26
};

static void close_store(sn_store *store) {
    sn_refund_now(sn_redis_of(store));
    sn_scratch_free(&sn_redis_of(store)->scratch);
    free(sn_redis_of(store)->capacity.counts);
    free(store);
}

/* All work on whole layers starts here, and must find the counts settled. */
static seen_status read_marks(sn_store *store, sn_marks *marks) {
    sn_refund_now(sn_redis_of(store));
    return sn_redis_read_marks(store, marks);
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
                                        .read_marks = read_marks,
                                        .raise_mark = sn_redis_raise_mark,
                                        .read_fallback = sn_redis_read_fallback,
                                        .write_fallback = sn_redis_write_fallback,
                                        .read_layers = sn_redis_read_layers,
                                        .check_room = check_room,
                                        .make_layer = sn_redis_make_layer,
                                        .seal_layer = sn_redis_seal_layer,
                                        .remove_layer = sn_redis_remove_layer,
                                        .pass = sn_redis_pass,
                                        .lease = sn_redis_lease,
                                        .survey = sn_redis_survey,
                                        .read_shard = sn_redis_read_shard,
                                        .write_shard = sn_redis_write_shard,
                                        .merge_shard = sn_redis_merge_shard,
                                        .repair_shard = sn_redis_repair_shard,
                                        .now = sn_redis_now,
                                        .log = &sn_redis_log};

seen_status sn_redis_store_new(const sn_location *location, sn_store **store) {
    sn_redis *redis = calloc(1, sizeof *redis);
    if (redis == NULL) {
        return sn_out_of_memory();
    }
    redis->store = (sn_store){.ops = &operations, .location = location, .batch_limit = BATCH_LIMIT};
    redis->place = location->place;
    redis->client = redis->place->client;
    redis->durable = redis->place->wait_replicas > 0;
    redis->new_share = 256;
    redis->log_epoch = redis->last_pass_epoch = 1;
    pthread_mutex_init(&redis->capacity.mutex, NULL);
    sn_escape_name(location->name, redis->name);
    *store = &redis->store;
    return SEEN_OK;
}
