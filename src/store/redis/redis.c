/* The Redis store's table of operations. */
#include "store/redis/redis.h"

#include <stdlib.h>

/* Large enough that moving whole shards pays for a filter of a billion items. */
enum {
    BATCH_LIMIT = 1 << 26
};

static void close_store(sn_store *store) {
    sn_client_free(sn_redis_of(store)->client);
    sn_scratch_free(&sn_redis_of(store)->scratch);
    free(store);
}

static const sn_store_ops operations = {.close = close_store,
                                        .open = sn_redis_open,
                                        .create = sn_redis_create,
                                        .publish = sn_redis_publish,
                                        .destroy = sn_redis_destroy,
                                        .read_marks = sn_redis_read_marks,
                                        .raise_mark = sn_redis_raise_mark,
                                        .read_layers = sn_redis_read_layers,
                                        .check_room = sn_redis_check_room,
                                        .make_layer = sn_redis_make_layer,
                                        .seal_layer = sn_redis_seal_layer,
                                        .remove_layer = sn_redis_remove_layer,
                                        .visit = sn_redis_visit,
                                        .lease = sn_redis_lease,
                                        .survey = sn_redis_survey,
                                        .read_shard = sn_redis_read_shard,
                                        .write_shard = sn_redis_write_shard,
                                        .merge_shard = sn_redis_merge_shard,
                                        .repair_shard = sn_redis_repair_shard,
                                        .now = sn_redis_now,
                                        .path = sn_redis_path,
                                        .advise = sn_redis_advise};

seen_status sn_redis_proxy_cannot(const sn_redis *redis, const char *feature) {
    return sn_fail(SEEN_ERR_UNSUPPORTED, "%s is behind a proxy, which cannot carry %s",
                   redis->store.address->display, feature);
}

seen_status sn_redis_store_new(const sn_address *address, const seen_options *options,
                               sn_store **store) {
    sn_redis *redis = calloc(1, sizeof *redis);
    if (redis == NULL) {
        return sn_out_of_memory();
    }
    redis->store = (sn_store){.ops = &operations, .address = address, .batch_limit = BATCH_LIMIT};
    redis->durable = options->wait_replicas > 0;
    redis->new_share = 256;
    sn_escape_name(address->name, redis->name);
    seen_status status = address->proxy && redis->durable
                             ? sn_redis_proxy_cannot(redis, "waiting for replicas (WAIT)")
                             : sn_client_new(address, options->timeout_ms,
                                             (uint32_t)options->wait_replicas, &redis->client);
    if (status != SEEN_OK) {
        free(redis);
        return status;
    }
    *store = &redis->store;
    return SEEN_OK;
}
