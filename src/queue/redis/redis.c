/* Makes and frees the backend for a queue in Redis. state.h lists the files that do its work. */
#include "queue/redis/redis.h"

#include <stdlib.h>

#include "queue/redis/changes.h"
#include "queue/redis/reading.h"
#include "queue/redis/rebuild.h"
#include "queue/redis/take.h"
#include "util/error.h"
#include "util/system.h"

/* In the child of a fork, a thread of the parent may have been changing the lists. */
static void close_backend(sn_backend *base) {
    sn_redis_backend *backend = sn_redis_backend_of(base);
    if (pthread_mutex_trylock(&backend->mutex) == 0) {
        sn_recent_free(backend);
        pthread_mutex_unlock(&backend->mutex);
    }
    free(backend->partitions);
    free(backend);
}

seen_status sn_redis_backend_new(const sn_stored *stored, sn_backend **backend) {
    static const sn_backend_ops operations = {.close = close_backend,
                                              .apply = sn_redis_apply_changes,
                                              .take = sn_redis_take,
                                              .count = sn_redis_count_entries,
                                              .find = sn_redis_find_entries,
                                              .list = sn_redis_list_entries,
                                              .put = sn_redis_put_entries,
                                              .put_totals = sn_redis_put_totals,
                                              .set_policy = sn_redis_set_policy,
                                              .empty = sn_redis_empty_queue,
                                              .repair = sn_redis_repair_queue,
                                              .confirm = sn_redis_confirm};
    uint64_t handle;
    SN_TRY(sn_random(&handle));
    sn_redis_backend *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    sn_backend_init(&fresh->base, &operations, stored);
    sn_escape_name(stored->location->name, fresh->name);
    fresh->handle = handle;
    /* Start at any partition, so that short-lived workers do not all favour the first. */
    fresh->turn = (uint32_t)handle;
    fresh->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    STAILQ_INIT(&fresh->recent);
    STAILQ_INIT(&fresh->undone);
    *backend = &fresh->base;
    return SEEN_OK;
}
