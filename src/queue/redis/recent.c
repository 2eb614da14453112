/* Keeps each partition's count of requests, and the lists of what a rollback may undo or has
 * undone.
 */
#include "queue/redis/recent.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/system.h"

enum {
    MEMORY_MS = 3600000, /* by default Redis saves a snapshot at least hourly */
    /* Once all handles together remember so much, each forgets what is beyond an even share. */
    PROCESS_BYTES = 64 << 20
};

static atomic_size_t process_bytes;
static atomic_size_t remembering_handles;

static void count_bytes(sn_redis_backend *backend, const sn_remembered *fresh) {
    remembering_handles += backend->remembered_bytes == 0;
    backend->remembered_bytes += fresh->bytes;
    process_bytes += fresh->bytes;
}

static void release(sn_redis_backend *backend, sn_remembered *old) {
    backend->remembered_bytes -= old->bytes;
    remembering_handles -= backend->remembered_bytes == 0;
    process_bytes -= old->bytes;
    free(old);
}

/* ---- Counts ---- */

sn_expectation sn_recent_expect(sn_redis_backend *backend, uint32_t partition) {
    const sn_partition *known = &backend->partitions[partition];
    pthread_mutex_lock(&backend->mutex);
    sn_expectation expected = {known->acknowledged, known->rollbacks};
    pthread_mutex_unlock(&backend->mutex);
    return expected;
}

static void list_as_undone(sn_redis_backend *backend, sn_remembered *undone) {
    STAILQ_INSERT_TAIL(&backend->undone, undone, link);
    backend->has_undone = true;
}

/* Lists as undone what the partition's requests after the first `kept` have made. Returns whether
 * there was any. A repair cannot tell which entries were finished, so after one nothing is forced:
 * the filter then keeps the finished items from being done again. */
static bool undo(sn_redis_backend *backend, uint32_t partition, uint64_t kept, bool is_repair) {
    bool has_any = false;
    struct sn_remembered_list all = STAILQ_HEAD_INITIALIZER(all);
    STAILQ_CONCAT(&all, &backend->recent);
    for (sn_remembered *each; (each = STAILQ_FIRST(&all)) != NULL;) {
        STAILQ_REMOVE_HEAD(&all, link);
        if (each->partition != partition || each->tally.requests <= kept) {
            STAILQ_INSERT_TAIL(&backend->recent, each, link);
            continue;
        }
        for (size_t i = 0; i < each->count && is_repair; i++) {
            each->changes[i].forced = false;
        }
        list_as_undone(backend, each);
        has_any = true;
    }
    return has_any;
}

static void note_rollback(sn_redis_backend *backend, uint32_t partition, sn_tally left) {
    undo(backend, partition, left.requests, false);
    sn_partition *known = &backend->partitions[partition];
    backend->base.rollbacks += left.requests < known->confirmed;
    backend->base.offers_lost += known->forgotten - sn_min(known->forgotten, left.offers);
    known->forgotten = sn_min(known->forgotten, left.offers);
    known->acknowledged = left;
    known->confirmed = sn_min(known->confirmed, left.requests);
    known->rollbacks++;
}

/* A reply to a request from before the last rollback says nothing of the partition as it is now. */
bool sn_recent_acknowledge(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                           sn_tally tally) {
    sn_partition *known = &backend->partitions[partition];
    bool is_whole = tally.requests >= expected.tally.requests;
    pthread_mutex_lock(&backend->mutex);
    bool is_current = expected.rollbacks == known->rollbacks;
    if (is_current && !is_whole) {
        note_rollback(backend, partition, tally);
    } else if (is_current && tally.requests > known->acknowledged.requests) {
        known->acknowledged = tally;
        if (backend->base.location->place->wait_replicas == 0) {
            known->confirmed = tally.requests;
        }
        backend->has_written = true;
    }
    pthread_mutex_unlock(&backend->mutex);
    return is_whole;
}

void sn_recent_note_loss(sn_redis_backend *backend, uint32_t partition, uint64_t lost_at) {
    sn_partition *known = &backend->partitions[partition];
    pthread_mutex_lock(&backend->mutex);
    if (lost_at > known->lost_at) {
        known->lost_at = lost_at;
        backend->base.rollbacks += undo(backend, partition, 0, true);
    }
    pthread_mutex_unlock(&backend->mutex);
}

void sn_recent_confirm(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                       sn_tally tally) {
    sn_partition *known = &backend->partitions[partition];
    pthread_mutex_lock(&backend->mutex);
    if (expected.rollbacks == known->rollbacks) {
        known->confirmed =
            sn_min(sn_max(known->confirmed, tally.requests), known->acknowledged.requests);
    }
    pthread_mutex_unlock(&backend->mutex);
}

/* ---- Offers ---- */

static sn_remembered *copy_changes(const sn_change *changes, size_t count) {
    size_t bytes = sizeof(sn_remembered) + count * sizeof *changes;
    for (size_t i = 0; i < count; i++) {
        bytes += changes[i].body.size;
    }
    sn_remembered *copy = malloc(bytes);
    if (copy == NULL) {
        return NULL;
    }
    *copy = (sn_remembered){.made_at = sn_steady_ms(), .bytes = bytes, .count = count};
    char *room = (char *)(copy->changes + count);
    for (size_t i = 0; i < count; i++) {
        copy->changes[i] = changes[i];
        copy->changes[i].body.data = memcpy(room, changes[i].body.data, changes[i].body.size);
        copy->changes[i].answer = NULL;
        room += changes[i].body.size;
    }
    return copy;
}

static void note_forgotten(sn_redis_backend *backend, uint32_t partition, sn_tally tally) {
    sn_partition *known = &backend->partitions[partition];
    known->forgotten = sn_max(known->forgotten, tally.offers);
}

static void forget_oldest(sn_redis_backend *backend, uint64_t now) {
    for (sn_remembered *oldest; (oldest = STAILQ_FIRST(&backend->recent)) != NULL;) {
        bool is_too_much =
            process_bytes > PROCESS_BYTES &&
            backend->remembered_bytes > PROCESS_BYTES / sn_max(remembering_handles, 1);
        if (!is_too_much && now <= oldest->made_at + MEMORY_MS) {
            return;
        }
        STAILQ_REMOVE_HEAD(&backend->recent, link);
        note_forgotten(backend, oldest->partition, oldest->tally);
        release(backend, oldest);
    }
}

void sn_recent_trim(sn_redis_backend *backend) {
    pthread_mutex_lock(&backend->mutex);
    forget_oldest(backend, sn_steady_ms());
    pthread_mutex_unlock(&backend->mutex);
}

void sn_recent_remember(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                        sn_tally tally, const sn_change *changes, size_t count) {
    if (count == 0) {
        return;
    }
    sn_remembered *copy = copy_changes(changes, count);
    pthread_mutex_lock(&backend->mutex);
    if (copy == NULL) {
        note_forgotten(backend, partition, tally);
    } else {
        copy->partition = partition;
        copy->tally = tally;
        count_bytes(backend, copy);
        if (expected.rollbacks == backend->partitions[partition].rollbacks) {
            STAILQ_INSERT_TAIL(&backend->recent, copy, link);
            forget_oldest(backend, copy->made_at);
        } else { /* the reply may have come from the master that another thread found replaced */
            list_as_undone(backend, copy);
        }
    }
    pthread_mutex_unlock(&backend->mutex);
}

sn_remembered *sn_recent_next_undone(sn_redis_backend *backend) {
    pthread_mutex_lock(&backend->mutex);
    sn_remembered *first = STAILQ_FIRST(&backend->undone);
    if (first != NULL) {
        STAILQ_REMOVE_HEAD(&backend->undone, link);
    }
    backend->has_undone = !STAILQ_EMPTY(&backend->undone);
    pthread_mutex_unlock(&backend->mutex);
    return first;
}

void sn_recent_settle(sn_redis_backend *backend, sn_remembered *undone, bool is_repeated) {
    pthread_mutex_lock(&backend->mutex);
    if (is_repeated) {
        backend->base.offers_repeated += undone->count;
        release(backend, undone);
    } else {
        list_as_undone(backend, undone);
    }
    pthread_mutex_unlock(&backend->mutex);
}

void sn_recent_free(sn_redis_backend *backend) {
    STAILQ_CONCAT(&backend->recent, &backend->undone);
    for (sn_remembered *each; (each = STAILQ_FIRST(&backend->recent)) != NULL;) {
        STAILQ_REMOVE_HEAD(&backend->recent, link);
        release(backend, each);
    }
}
