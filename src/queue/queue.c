/* Offers items and ends tasks, by combining calls on the filter with calls on the backend. queue.h
 * explains the words. */
#include "queue/queue.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "queue/migration/migration.h"
#include "queue/redis/redis.h"
#include "queue/sqlite/sqlite.h"
#include "set/subset.h"
#include "util/error.h"
#include "util/system.h"

/* ---- Opening and closing ---- */

seen_status sn_backend_new(const sn_stored *stored, sn_backend **backend) {
    return (stored->location->place->client != NULL ? sn_redis_backend_new
                                                    : sn_sqlite_backend_new)(stored, backend);
}

/* A rollback can undo both the links that a page's task offered and the record that the page is
 * done. The links must be back before a mirror puts the record back, or a crash in between would
 * lose them for good. */
static void repeat_lost_offers(void *context) {
    sn_backend *backend = context;
    if (backend->ops->confirm != NULL) {
        (void)backend->ops->confirm(backend, false);
    }
}

seen_status sn_queue_init(sn_queue *queue, sn_set *set, sn_stored *stored) {
    seen_info info;
    uint64_t token;
    SN_TRY(set->ops->describe(set, SEEN_DETAIL_CACHED, &info, NULL, NULL));
    SN_TRY(sn_random(&token));
    queue->set = set;
    queue->type = (seen_type)info.type;
    queue->token = token - token % SN_TOKENS_OF_A_TAKE;
    if (stored != NULL) {
        SN_TRY(sn_backend_new(stored, &queue->backend));
        SN_TRY(sn_migration_attach(queue->backend, stored));
        stored->healing_context = queue->backend;
        stored->before_healing = repeat_lost_offers;
    }
    return SEEN_OK;
}

void sn_queue_finish(sn_queue *queue) {
    if (queue->has_taken) {
        sn_workers_forget_handle(queue);
    }
    if (queue->backend != NULL) {
        repeat_lost_offers(queue->backend);
    }
}

void sn_queue_free(sn_queue *queue) {
    if (queue->backend != NULL) {
        queue->backend->ops->close(queue->backend);
    }
}

/* ---- Small steps ---- */

seen_status sn_queue_ask_filter(sn_queue *queue, seen_verb verb, const seen_item *items,
                                size_t count, seen_answer *answers) {
    memset(answers, SEEN_SKIPPED, count);
    return queue->set->ops->answer(queue->set, &(sn_request){.verb = verb}, items, count, answers);
}

bool sn_queue_name_item(const sn_queue *queue, const seen_item *item, seen_answer *answer,
                        sn_change *change) {
    *change = (sn_change){.answer = answer};
    return sn_hash_items(queue->type, item, 1, &change->hash, answer) == 1;
}

seen_status sn_queue_apply(sn_queue *queue, sn_action action, const seen_terms *terms,
                           const sn_change *changes, size_t count) {
    sn_changes batch = {.action = action, .terms = terms, .changes = changes, .count = count};
    return count > 0 ? queue->backend->ops->apply(queue->backend, &batch) : SEEN_OK;
}

sn_taker sn_queue_taker(const sn_queue *queue, const seen_terms *terms) {
    return (sn_taker){queue, queue->backend->id, queue->type, terms->worker};
}

uint64_t sn_queue_lease_ms(const sn_queue *queue, const seen_terms *terms) {
    return terms->lease_ms != 0 ? terms->lease_ms : queue->backend->lease_ms;
}

/* Whether an item or a payload can be stored in an entry. */
static bool fits(seen_item text) {
    return text.size <= SEEN_MAX_PAYLOAD && (text.data != NULL || text.size == 0);
}

/* Applies an action that needs bodies to the items whose answers are `chosen`. Their answers become
 * the backend's. `tasks` has their tokens, or is NULL. */
static seen_status apply_with_bodies(sn_queue *queue, sn_action action, const seen_terms *terms,
                                     const seen_item *items, const seen_item *payloads,
                                     const seen_task *tasks, size_t count, seen_answer chosen,
                                     seen_answer *answers) {
    size_t size = 0;
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == chosen && (!fits(items[i]) || !fits(payloads[i]))) {
            answers[i] = SEEN_INVALID;
        } else if (answers[i] == chosen) {
            size += SN_BODY_HEAD + items[i].size + payloads[i].size;
            wanted++;
        }
    }
    if (wanted == 0) {
        return SEEN_OK;
    }
    /* One allocation holds the changes, and after them the bodies that they point to. */
    sn_change *changes = malloc(wanted * sizeof *changes + size);
    if (changes == NULL) {
        sn_replace_answers(answers, count, chosen, SEEN_SKIPPED);
        return sn_out_of_memory();
    }
    uint8_t *room = (uint8_t *)(changes + wanted);
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        sn_change *change = &changes[used];
        if (answers[i] == chosen && sn_queue_name_item(queue, &items[i], &answers[i], change)) {
            change->body = sn_body_encode(items[i], payloads[i], room);
            change->token = tasks != NULL ? tasks[i].token : 0;
            change->forced = (terms->flags & SEEN_FORCE) != 0;
            change->if_absent = (terms->flags & SEEN_IF_ABSENT) != 0;
            change->priority = terms->priority;
            change->delay_ms = terms->delay_ms;
            room += change->body.size;
            used++;
        }
    }
    seen_status status = sn_queue_apply(queue, action, terms, changes, used);
    free(changes);
    return status;
}

/* ---- Offering ---- */

/* A forced offer checks the filter too, so that nothing is queued for a filter that is lost. */
seen_status sn_queue_offer(sn_queue *queue, const seen_item *items, const seen_item *payloads,
                           size_t count, const seen_terms *terms, seen_answer *answers) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_queue_ask_filter(queue, SEEN_VERB_CHECK, items, count, answers));
    if (terms->flags & SEEN_FORCE) {
        sn_replace_answers(answers, count, SEEN_OLD, SEEN_NEW);
    }
    if (sn_backend_may_go_on(queue->backend, failure.status)) {
        sn_failure_keep(&failure, apply_with_bodies(queue, SN_OFFER, terms, items, payloads, NULL,
                                                    count, SEEN_NEW, answers));
    } else {
        sn_replace_answers(answers, count, SEEN_NEW, SEEN_SKIPPED);
    }
    return sn_failure_restore(&failure);
}

/* ---- Extending and ending tasks ---- */

/* An entry that cannot be removed now is removed when it is next taken. */
seen_status sn_queue_record(sn_queue *queue, const seen_item *items, const seen_task *tasks,
                            size_t count, seen_answer *answers) {
    sn_change *changes = malloc(count * sizeof *changes);
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_queue_ask_filter(queue, SEEN_VERB_ADD, items, count, answers));
    if (failure.status == SEEN_ERR_FULL || sn_backend_may_go_on(queue->backend, failure.status)) {
        seen_answer ignored;
        size_t used = 0;
        for (size_t i = 0; i < count; i++) {
            if ((answers[i] == SEEN_NEW || answers[i] == SEEN_OLD) &&
                sn_queue_name_item(queue, &items[i], &ignored, &changes[used])) {
                changes[used++].token = tasks != NULL ? tasks[i].token : 0;
            }
        }
        sn_action action = tasks != NULL ? SN_DONE : SN_DISCARD;
        sn_failure_keep(&failure, sn_queue_apply(queue, action, &(seen_terms){0}, changes, used));
    }
    free(changes);
    return sn_failure_restore(&failure);
}

/* Does the work of seen_done. If the filter is full, the queue keeps the items that it refused. */
static seen_status finish_tasks(sn_queue *queue, const seen_task *tasks, size_t count,
                                seen_answer *answers) {
    seen_item *items = malloc(count * sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = tasks[i].item;
    }
    seen_status status = sn_queue_record(queue, items, tasks, count, answers);
    if (status == SEEN_ERR_FULL) {
        sn_replace_answers(answers, count, SEEN_UNKNOWN, SEEN_SKIPPED);
        status = apply_with_bodies(queue, SN_KEEP, &(seen_terms){0}, items, items, tasks, count,
                                   SEEN_SKIPPED, answers);
    }
    free(items);
    return status;
}

static seen_status change_held_entries(sn_queue *queue, sn_action action, const seen_task *tasks,
                                       size_t count, const seen_terms *terms,
                                       seen_answer *answers) {
    sn_change *changes = malloc(count * sizeof *changes);
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (tasks[i].token == 0) { /* a token of 0 would match any entry that no task holds */
            answers[i] = SEEN_BUSY;
        } else if (sn_queue_name_item(queue, &tasks[i].item, &answers[i], &changes[used])) {
            changes[used++].token = tasks[i].token;
        }
    }
    seen_status status = sn_queue_apply(queue, action, terms, changes, used);
    free(changes);
    return status;
}

seen_status sn_queue_change_tasks(sn_queue *queue, sn_action action, const seen_task *tasks,
                                  size_t count, const seen_terms *terms, seen_answer *answers) {
    seen_status status = action == SN_DONE
                             ? finish_tasks(queue, tasks, count, answers)
                             : change_held_entries(queue, action, tasks, count, terms, answers);
    /* Even if the store has not answered, the call tells whether the work is still going on. */
    for (size_t i = 0; i < count; i++) {
        bool goes_on = action == SN_EXTEND && answers[i] != SEEN_BUSY;
        sn_workers_hold_for(sn_queue_taker(queue, terms), &tasks[i],
                            goes_on ? sn_queue_lease_ms(queue, terms) : 0);
    }
    return status;
}
