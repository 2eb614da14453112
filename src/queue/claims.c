/* A claim takes its lease and then looks for a running task, here. A take starts its task and then
 * looks for a lease, in take.c. So of two that race, at least one sees the other. */
#include "queue/claims.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "set/subset.h"
#include "util/error.h"
#include "util/system.h"

static int compare_hashes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(sn_hash));
}

/* Answers SEEN_BUSY for each item whose task is running, SEEN_NEW for the others, and SEEN_SKIPPED
 * where the queue could not be asked. */
static seen_status find_running(sn_queue *queue, const seen_item *items, size_t count,
                                seen_answer *answers) {
    _Static_assert(offsetof(sn_row, hash) == 0, "rows can be compared as hashes");
    sn_change *changes = malloc(count * sizeof *changes);
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        (void)sn_queue_name_item(queue, &items[i], &answers[i], &changes[i]);
        changes[i].only_if_running = true;
    }
    sn_rows rows = {0};
    seen_status status = queue->backend->ops->find(queue->backend, changes, count, &rows);
    /* A user who may not run scripts must still be able to claim. */
    if (status != SEEN_ERR_UNAVAILABLE && status != SEEN_ERR_MEMORY && status != SEEN_ERR_LOST) {
        status = SEEN_OK;
        sn_replace_answers(answers, count, SEEN_SKIPPED, SEEN_YOURS);
    }
    sn_replace_answers(answers, count, SEEN_YOURS, SEEN_NEW);
    if (rows.count > 0) {
        qsort(rows.rows, rows.count, sizeof *rows.rows, compare_hashes);
    }
    for (size_t i = 0; i < count && rows.count > 0; i++) {
        const sn_row *row =
            bsearch(&changes[i].hash, rows.rows, rows.count, sizeof *rows.rows, compare_hashes);
        if (row != NULL && row->public_state == SEEN_RUNNING) {
            answers[i] = SEEN_BUSY;
        }
    }
    sn_rows_free(&rows);
    free(changes);
    return status;
}

/* Notes that the claim may have left a lease on an item whose task is running. */
static void note_unvetted(sn_queue *queue, const sn_request *claim) {
    uint64_t until = sn_steady_ms() + claim->duration_ms;
    uint64_t old = queue->unvetted_until;
    while (old < until && !atomic_compare_exchange_weak(&queue->unvetted_until, &old, until)) {
    }
}

/* Releases the items whose answer is `refusal`. One whose lease may be left gets `if_left`. */
static void release(sn_queue *queue, const sn_request *claim, sn_subset *granted,
                    seen_answer refusal, seen_answer if_left) {
    sn_subset refused;
    bool may_be_left = sn_subset_gather(granted->elements, sizeof(seen_item), granted->answers,
                                        granted->count, refusal, &refused) != SEEN_OK;
    if (refused.count > 0) {
        sn_request request = {.verb = SEEN_VERB_RELEASE, .owner = claim->owner};
        (void)queue->set->ops->answer(queue->set, &request, refused.elements, refused.count,
                                      refused.answers);
    }
    for (size_t i = 0; i < refused.count; i++) {
        may_be_left |= refused.answers[i] != SEEN_YOURS;
        refused.answers[i] = refused.answers[i] == SEEN_YOURS ? refusal : if_left;
    }
    sn_subset_finish(&refused, granted->answers);
    if (may_be_left) {
        note_unvetted(queue, claim);
    }
}

/* Looks for the tasks of the items whose answer is `grant`. */
static seen_status vet(sn_queue *queue, const sn_request *claim, const seen_item *items,
                       size_t count, seen_answer *answers, seen_answer grant) {
    if (memchr(answers, grant, count) == NULL) {
        return SEEN_OK;
    }
    sn_failure failure = {0};
    sn_subset granted;
    seen_status status = sn_subset_gather(items, sizeof *items, answers, count, grant, &granted);
    sn_failure_keep(&failure, status);
    if (status != SEEN_OK) {
        sn_replace_answers(answers, count, grant, SEEN_UNKNOWN);
    }
    const seen_item *chosen = granted.elements;
    for (size_t at = 0; at < granted.count && sn_backend_may_go_on(queue->backend, status);
         at += SN_QUEUE_BATCH) {
        status = find_running(queue, chosen + at, sn_min(granted.count - at, SN_QUEUE_BATCH),
                              granted.answers + at);
        sn_failure_keep(&failure, status);
    }
    release(queue, claim, &granted, SEEN_BUSY, SEEN_BUSY);
    if (grant == SEEN_NEW) {
        release(queue, claim, &granted, SEEN_SKIPPED, SEEN_UNKNOWN);
    } else { /* a holder that renews keeps its lease if the queue could not be asked */
        sn_replace_answers(granted.answers, granted.count, SEEN_SKIPPED, SEEN_UNKNOWN);
        sn_replace_answers(granted.answers, granted.count, SEEN_NEW, grant);
    }
    sn_subset_finish(&granted, answers);
    return sn_failure_restore(&failure);
}

/* A take runs a claimed entry for a moment, until it finds the lease. A holder that renews just
 * then would be refused, so renewals are vetted only after a claim that may have left a lease
 * without vetting it. */
seen_status sn_queue_vet_claim(sn_queue *queue, const sn_request *claim, const seen_item *items,
                               size_t count, seen_answer *answers, seen_status status) {
    if (queue->backend == NULL || count == 0) {
        return status;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    if (sn_steady_ms() <= queue->unvetted_until) {
        sn_failure_keep(&failure, vet(queue, claim, items, count, answers, SEEN_YOURS));
    }
    sn_failure_keep(&failure, vet(queue, claim, items, count, answers, SEEN_NEW));
    if (memchr(answers, SEEN_UNKNOWN, count) != NULL) {
        note_unvetted(queue, claim);
    }
    return sn_failure_restore(&failure);
}
