/* The migration of release 1.1's mirrored filters. It has six steps:
 *
 *   1. Make sure that no worker of 1.1 is writing, and that the server allows what is to come.
 *   2. OR the old log's hashes into the shards. This is what 1.1's own checkpoints do, so after any
 *      failure up to here the filter still works for 1.1.
 *   3. Upgrade the root. A worker of 1.1 that is at work reads it every 50 ms, and then stops.
 *   4. Close the old log's last segment, and OR in any hashes that have come since step 2.
 *   5. Begin the new log, and raise SN_LOG_BEGUN. From then on the filter is migrated.
 *   6. Delete the old log, and raise SN_LOG_START to SN_LOG_MADE, which says that nothing is left.
 *
 * Each step is safe to repeat, and for several workers to take at once. So a worker that is killed
 * loses nothing, and the next writer starts again.
 *
 * Step 4 is for a worker of 1.1 that has read the root and then stalled. If its record arrives
 * before the segment is closed, step 4 reads it. A later record is void by 1.1's own rules, and
 * wins nothing. That worker may still begin a further segment, but reads the root again before it
 * appends there. It may also finish a checkpoint, which only sets bits that the shards have.
 *
 * Steps 5 and 6 would lose items on a server that has been rolled back since the earlier steps. So
 * all the writes are made under an epoch guard, and start again if it refuses one. */
#include "set/migration/migrate.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "set/migration/old_log.h"
#include "set/mirror/mirror.h"
#include "store/redis/segments.h"
#include "store/redis/shards.h"
#include "util/error.h"
#include "util/system.h"

enum {
    WATCH_US = 1000000,
    ATTEMPTS = 16,
    /* A worker of 1.1 that died may have left this many segments before SN_LOG_START. */
    LEFTOVER_SEGMENTS = 2
};

typedef struct migration {
    sn_stored *stored;
    sn_store *store;
    sn_old_log log;
    bool admits_old_workers; /* the root has not been upgraded, as far as this worker knows */
    uint8_t *blocks;         /* room for one shard */
    uint64_t segments_given_up;
} migration;

/* ---- Step 1: looking before anything is changed ---- */

/* Follows the log, and fails if a worker of 1.1 has written to it since it was last followed. */
static seen_status expect_no_new_writes(migration *self) {
    uint64_t last_write = self->log.last_write;
    SN_TRY(sn_old_log_follow(&self->log));
    if (self->log.last_write != last_write) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "workers of seen 1.1 are writing to %s: stop them first, since this release "
                       "must migrate the filter to a format that they cannot use",
                       self->store->location->display);
    }
    return SEEN_OK;
}

/* Whether the server allows MULTI and BITOP is found out by step 2. */
static seen_status check_server(migration *self) {
    sn_store *store = self->store;
    const sn_old_log *log = &self->log;
    seen_status status = sn_probe_streams(store);
    if (status == SEEN_OK && log->offset > 0) {
        status = sn_segment_append(store, log->segment, (const uint8_t *)"", 0);
    }
    if (status == SEEN_ERR_DENIED || status == SEEN_ERR_IO) {
        return sn_fail(
            status,
            "cannot migrate %s from seen 1.1, since that needs Redis 6.2 and an ACL that "
            "allows APPEND and the commands of streams: %s",
            store->location->display, seen_last_error());
    }
    SN_TRY(status);
    /* Redis gives a string that grows up to twice the room that it needs. */
    return store->ops->check_room(store, 2 * (uint64_t)log->segment_size);
}

static seen_status look_first(migration *self) {
    SN_TRY(check_server(self));
    /* A worker of 1.1 begins the log as it opens the filter for writing. */
    if (!self->admits_old_workers || self->log.marks.at[SN_LOG_MADE] == 0) {
        return SEEN_OK;
    }
    sn_sleep_us(WATCH_US);
    return expect_no_new_writes(self);
}

/* ---- Steps 2 and 4: writing the hashes into the shards ---- */

/* The new count is the old count plus the hashes that the old bits lacked. It is stored with the
 * bits in one transaction, as a maximum, so every worker that does this leaves the same count.
 * `count` is from before the call. A shard may be read in pieces, and its bits are known to go with
 * its count only if that count has stayed the same. */
static seen_status checkpoint_shard(migration *self, const sn_layer *layer, uint32_t shard,
                                    uint64_t count) {
    sn_store *store = self->store;
    uint64_t count_before;
    do {
        count_before = count;
        SN_TRY(store->ops->read_shard(store, layer, shard, self->blocks, &count));
    } while (count > count_before);
    uint64_t absent = sn_old_log_apply(&self->log, layer, shard, self->blocks);
    /* Bits that another worker wrote may not have reached the replicas yet. */
    if (absent == 0 && store->location->place->wait_replicas == 0) {
        return SEEN_OK;
    }
    return sn_redis_checkpoint_shard(store, layer, shard, self->blocks, count + absent);
}

static seen_status checkpoint_layer(migration *self, uint64_t number) {
    sn_store *store = self->store;
    sn_layer layer;
    seen_status status = store->ops->read_layers(store, number, 1, &layer);
    SN_TRY(status == SEEN_ERR_NOT_FOUND ? SEEN_ERR_LOST : status);
    sn_shard_state *states = calloc(layer.geometry.shards, sizeof *states);
    if (states == NULL) {
        return sn_out_of_memory();
    }
    status = store->ops->survey(store, &layer, false, states);
    for (uint32_t shard = 0; shard < layer.geometry.shards && status == SEEN_OK; shard++) {
        if (sn_old_log_touches(&self->log, &layer, shard)) {
            status = checkpoint_shard(self, &layer, shard, states[shard].count);
        }
    }
    free(states);
    return status;
}

/* The marks are read again, since the log's last records may be for a layer that is newer than the
 * log's marks. */
static seen_status checkpoint_log(migration *self) {
    sn_marks marks;
    SN_TRY(self->store->ops->read_marks(self->store, &marks));
    for (uint64_t number = marks.at[SN_RETIRED]; number < marks.at[SN_MADE]; number++) {
        SN_TRY(checkpoint_layer(self, number));
    }
    return SEEN_OK;
}

/* ---- All steps ---- */

/* Steps 2 to 5. */
static seen_status convert(migration *self) {
    sn_store *store = self->store;
    uint64_t last_checkpointed = self->log.last_write;
    SN_TRY(checkpoint_log(self));
    if (self->admits_old_workers) {
        SN_TRY(expect_no_new_writes(self)); /* step 2 may have taken minutes */
    }
    self->admits_old_workers = false;
    SN_TRY(store->ops->upgrade(store));
    SN_TRY(sn_old_log_close(&self->log));
    if (self->log.last_write != last_checkpointed) {
        SN_TRY(checkpoint_log(self));
    }
    return sn_mirror_begin(self->stored);
}

/* Steps 1 to 5. The marks say when they are done, whether by this worker or by another. */
static seen_status migrate(migration *self) {
    sn_old_log *log = &self->log;
    const sn_location *location = self->store->location;
    SN_TRY(sn_old_log_follow(log));
    SN_TRY(sn_is_migrated(&log->marks) ? SEEN_OK : look_first(self));
    sn_attempts attempts = sn_attempts_begin(location->place->client, ATTEMPTS);
    while (!sn_is_migrated(&log->marks)) {
        if (!sn_attempt_again(&attempts)) {
            return sn_fail(SEEN_ERR_UNAVAILABLE,
                           "the servers of %s keep changing as it is migrated", location->display);
        }
        uint64_t retired = log->marks.at[SN_RETIRED];
        sn_failure failure = {0};
        sn_epoch_guard_begin(log->marks.epoch);
        sn_failure_keep(&failure, convert(self));
        bool was_held_back = sn_epoch_guard_end();
        if (failure.status != SEEN_OK && failure.status != SEEN_ERR_LOST && !was_held_back) {
            return sn_failure_restore(&failure);
        }
        self->segments_given_up = log->segments_given_up;
        sn_old_log_reset(log);
        SN_TRY(sn_old_log_follow(log));
        /* A layer that seemed lost may have been retired meanwhile, which is no loss. */
        if (failure.status == SEEN_ERR_LOST && log->marks.at[SN_RETIRED] == retired) {
            return sn_failure_restore(&failure);
        }
    }
    return SEEN_OK;
}

seen_status sn_migrate(sn_stored *stored, uint64_t *segments_given_up, sn_marks *marks) {
    sn_store *store = stored->store;
    sn_old_log_use use = segments_given_up != NULL ? SN_SALVAGE_HASHES : SN_READ_HASHES;
    migration self = {.stored = stored,
                      .store = store,
                      .log = {.store = store, .use = use},
                      .admits_old_workers = sn_root_admits_old_workers(store),
                      .blocks = malloc(SN_MAX_SHARD)};
    seen_status status = self.blocks != NULL ? migrate(&self) : sn_out_of_memory();
    sn_old_log_reset(&self.log);
    free(self.blocks);
    SN_TRY(status);
    if (segments_given_up != NULL) {
        *segments_given_up = self.segments_given_up;
    }
    *marks = self.log.marks;
    sn_delete_old_log(stored, marks);
    return SEEN_OK;
}

/* Segment SN_LOG_MADE may exist too, if a worker of 1.1 began it and did not raise the mark. */
void sn_delete_old_log(sn_stored *stored, const sn_marks *marks) {
    sn_store *store = stored->store;
    uint64_t start = marks->at[SN_LOG_START];
    uint64_t made = marks->at[SN_LOG_MADE];
    if (start == made || made - start > SN_MAX_SEGMENTS) {
        return;
    }
    sn_epoch_guard_begin(marks->epoch);
    if (sn_segments_delete(store, start - sn_min(start, LEFTOVER_SEGMENTS), made) == SEEN_OK) {
        (void)store->ops->raise_mark(store, SN_LOG_START, made);
    }
    (void)sn_epoch_guard_end();
}
