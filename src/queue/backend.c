/* What the backends share: the policy, the filter's mark that it has a queue, and the error
 * messages for a queue that is lost or damaged. */
#include "queue/backend.h"

#include <inttypes.h>

#include "util/error.h"

#define REPAIR "`seen doctor --repair` mends what it can"

void sn_backend_init(sn_backend *backend, const sn_backend_ops *ops, const sn_stored *stored) {
    backend->ops = ops;
    backend->location = stored->location;
    backend->store = stored->store;
    backend->id = stored->root.id;
    backend->order = SEEN_OLDEST;
    backend->attempts = 5;
    backend->backoff_ms = 60000;
    backend->lease_ms = 300000;
    backend->max_waiting = 1000000;
}

bool sn_backend_may_go_on(const sn_backend *backend, seen_status status) {
    return status == SEEN_OK ||
           (status == SEEN_ERR_UNAVAILABLE && backend->location->place->fail_fast);
}

seen_terms sn_backend_policy(const sn_backend *backend) {
    return (seen_terms){.size = sizeof(seen_terms),
                        .order = backend->order,
                        .attempts = backend->attempts,
                        .backoff_ms = backend->backoff_ms,
                        .lease_ms = backend->lease_ms,
                        .max_waiting = backend->max_waiting};
}

static bool is_between_1_and(uint64_t value, uint64_t most) {
    return value >= 1 && value <= most;
}

seen_status sn_backend_note_policy(sn_backend *backend, const seen_terms *policy) {
    if (!is_between_1_and(policy->order, SEEN_HOTTEST) ||
        !is_between_1_and(policy->attempts, SEEN_MAX_ATTEMPTS) ||
        !is_between_1_and(policy->backoff_ms, SN_MAX_DURATION_MS) ||
        !is_between_1_and(policy->lease_ms, SN_MAX_DURATION_MS) || policy->max_waiting == 0) {
        return sn_queue_damaged(backend, "its policy does not decode");
    }
    backend->exists = true;
    backend->order = policy->order;
    backend->attempts = policy->attempts;
    backend->backoff_ms = policy->backoff_ms;
    backend->lease_ms = policy->lease_ms;
    backend->max_waiting = policy->max_waiting;
    return SEEN_OK;
}

seen_terms sn_terms_with_policy(const seen_terms *terms, const seen_terms *policy) {
    seen_terms whole = *terms;
    whole.order = terms->order != 0 ? terms->order : policy->order;
    whole.attempts = terms->attempts != 0 ? terms->attempts : policy->attempts;
    whole.backoff_ms = terms->backoff_ms != 0 ? terms->backoff_ms : policy->backoff_ms;
    whole.lease_ms = terms->lease_ms != 0 ? terms->lease_ms : policy->lease_ms;
    whole.max_waiting = terms->max_waiting != 0 ? terms->max_waiting : policy->max_waiting;
    return whole;
}

sn_taken sn_task_of(sn_hash hash, const sn_entry *entry) {
    sn_taken task = {hash,
                     entry->token,
                     entry->kept[0].body,
                     entry->forced,
                     entry->priority,
                     entry->attempts,
                     entry->sightings};
    for (size_t i = 0; i < entry->kept_count; i++) {
        if (entry->kept[i].mark == SN_BEING_TRIED) {
            task.body = entry->kept[i].body;
        }
    }
    return task;
}

seen_status sn_give_task(sn_take *take, const sn_taken *task) {
    take->bytes += task->body.size;
    take->most = take->bytes < SN_BYTES_OF_A_TAKE && take->most > 0 ? take->most - 1 : 0;
    return take->each_task(take->context, task);
}

void sn_answer_changes(const sn_change *changes, size_t count, seen_answer answer) {
    for (size_t i = 0; i < count; i++) {
        *changes[i].answer = answer;
    }
}

seen_status sn_queue_read_mark(sn_backend *backend, bool *is_marked) {
    sn_marks marks;
    SN_TRY(backend->store->ops->read_marks(backend->store, &marks));
    *is_marked = marks.at[SN_HAS_QUEUE] != 0;
    return SEEN_OK;
}

seen_status sn_queue_mark(sn_backend *backend) {
    sn_store *store = backend->store;
    SN_TRY(store->ops->upgrade(store));
    SN_TRY(store->ops->raise_mark(store, SN_HAS_QUEUE, 1));
    store->queue_mark = 1;
    return SEEN_OK;
}

seen_status sn_queue_lost(const sn_backend *backend, const char *what) {
    return sn_fail(SEEN_ERR_LOST, "part of the queue of %s is lost: %.300s; " REPAIR,
                   backend->location->display, what);
}

seen_status sn_queue_damaged(const sn_backend *backend, const char *what) {
    return sn_fail(SEEN_ERR_FORMAT, "the queue of %s is damaged: %.200s; " REPAIR,
                   backend->location->display, what);
}

seen_status sn_queue_is_old(const sn_backend *backend) {
    return sn_fail(SEEN_ERR_MISMATCH, "the queue of %s still has the format of release 1.1",
                   backend->location->display);
}

void sn_report_repair(const sn_reporter *reporter, uint64_t lost_entries) {
    if (lost_entries == 0) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its queue was repaired, with all that is left of it");
    } else {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its queue was repaired, but %" PRIu64
                  " entries are lost: offer their items again",
                  lost_entries);
    }
}
