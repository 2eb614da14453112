/* Keeps each partition's count of requests, and the lists of what a rollback may undo or has
 * undone.
 */
#include "queue/redis/recent.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/system.h"

enum {
    /* By default Redis saves a snapshot at least hourly. A partition keeps a handle's counts for
     * twice as long. */
    MEMORY_MS = 3600000,
    /* A handle forgets its oldest offers once all handles together hold so much, but it may always
     * hold the smaller amount. */
    PROCESS_BYTES = 64 << 20,
    HANDLE_BYTES = 256 << 10
};

static atomic_size_t process_bytes;

static void release(sn_redis_backend *backend, sn_remembered *old) {
    backend->remembered_bytes -= old->bytes;
    process_bytes -= old->bytes;
    free(old);
}

/* ---- Counts ---- */

sn_expectation sn_recent_expect(sn_redis_backend *backend, uint32_t partition) {
    const sn_partition *known = &backend->partitions[partition];
    pthread_mutex_lock(&backend->mutex);
    bool is_stale = sn_steady_ms() > known->changed_at + MEMORY_MS;
    sn_expectation expected = {is_stale ? 0 : known->acknowledged, known->rollbacks};
    pthread_mutex_unlock(&backend->mutex);
    return expected;
}

static void list_as_undone(sn_redis_backend *backend, sn_remembered *undone) {
    STAILQ_INSERT_TAIL(&backend->undone, undone, link);
    backend->has_undone = true;
}

static void note_rollback(sn_redis_backend *backend, uint32_t partition, sn_tally left) {
    struct sn_remembered_list all = STAILQ_HEAD_INITIALIZER(all);
    STAILQ_CONCAT(&all, &backend->recent);
    for (sn_remembered *each; (each = STAILQ_FIRST(&all)) != NULL;) {
        STAILQ_REMOVE_HEAD(&all, link);
        if (each->partition == partition && each->tally.requests > left.requests) {
            list_as_undone(backend, each);
        } else {
            STAILQ_INSERT_TAIL(&backend->recent, each, link);
        }
    }
    sn_partition *known = &backend->partitions[partition];
    backend->base.rollbacks += left.requests < known->confirmed;
    backend->base.offers_lost += known->forgotten - sn_min(known->forgotten, left.offers);
    known->forgotten = sn_min(known->forgotten, left.offers);
    known->acknowledged = left.requests;
    known->confirmed = sn_min(known->confirmed, left.requests);
    known->rollbacks++;
}

/* A reply to a request from before the last rollback says nothing of the partition as it is now. */
bool sn_recent_acknowledge(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                           sn_tally tally) {
    sn_partition *known = &backend->partitions[partition];
    bool is_whole = tally.requests >= expected.requests;
    pthread_mutex_lock(&backend->mutex);
    uint64_t now = sn_steady_ms();
    bool is_stale = now > known->changed_at + MEMORY_MS; /* the partition may have started afresh */
    if (expected.rollbacks == known->rollbacks && !is_whole) {
        note_rollback(backend, partition, tally);
    } else if (expected.rollbacks == known->rollbacks &&
               (is_stale ? tally.requests != known->acknowledged
                         : tally.requests > known->acknowledged)) {
        known->acknowledged = tally.requests;
        known->changed_at = now;
        known->forgotten = sn_min(known->forgotten, tally.offers);
        if (backend->base.location->place->wait_replicas == 0) {
            known->confirmed = tally.requests;
        }
        backend->has_written = true;
    }
    pthread_mutex_unlock(&backend->mutex);
    return is_whole;
}

void sn_recent_confirm(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                       sn_tally tally) {
    sn_partition *known = &backend->partitions[partition];
    pthread_mutex_lock(&backend->mutex);
    if (expected.rollbacks == known->rollbacks) {
        known->confirmed = sn_min(sn_max(known->confirmed, tally.requests), known->acknowledged);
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
            process_bytes > PROCESS_BYTES && backend->remembered_bytes > HANDLE_BYTES;
        if (!is_too_much && now <= oldest->made_at + MEMORY_MS) {
            return;
        }
        STAILQ_REMOVE_HEAD(&backend->recent, link);
        note_forgotten(backend, oldest->partition, oldest->tally);
        release(backend, oldest);
    }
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
        backend->remembered_bytes += copy->bytes;
        process_bytes += copy->bytes;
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
