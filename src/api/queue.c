/* The public calls on a filter's queue. */
#include <inttypes.h>

#include "api/handles.h"
#include "api/structs.h"
#include "core/bytes.h"
#include "core/format.h"
#include "place/probes.h"
#include "queue/choose.h"
#include "queue/take.h"
#include "util/error.h"

static seen_status queue_ready(const seen_filter *filter, bool write) {
    SN_TRY(sn_filter_ready(filter, write));
    return filter->queue.backend != NULL ? SEEN_OK : sn_foreign_cannot(&filter->location);
}

/* Copies the caller's terms, which may be NULL, and checks them. */
static seen_status read_terms(const seen_terms *given, seen_terms *terms) {
    SN_TRY(sn_receive_struct(given, terms, sizeof *terms, "terms", "seen_terms"));
    if (terms->attempts > SEEN_MAX_ATTEMPTS) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the attempts must be at most %d", SEEN_MAX_ATTEMPTS);
    }
    if (sn_max(sn_max(terms->backoff_ms, terms->lease_ms), terms->delay_ms) > SN_MAX_DURATION_MS) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a back-off, a lease or a delay must last at most 100 years");
    }
    if (terms->order > SEEN_HOTTEST) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the order must be oldest or hottest");
    }
    return terms->flags & ~(uint32_t)(SEEN_FORCE | SEEN_GIVE_UP | SEEN_IF_ABSENT)
               ? sn_fail(SEEN_ERR_ARGUMENT, "the terms have an unknown flag")
               : SEEN_OK;
}

/* ---- The policy ---- */

seen_status seen_set_queue_policy(seen_filter *filter, const seen_terms *policy) {
    seen_terms terms;
    SN_TRY(read_terms(policy, &terms));
    SN_TRY(queue_ready(filter, true));
    sn_backend *backend = filter->queue.backend;
    return sn_allow_for_stale_replica(&filter->place->shared,
                                      backend->ops->set_policy(backend, &terms));
}

seen_status seen_get_queue_policy(seen_filter *filter, seen_terms *policy) {
    SN_TRY(sn_check_struct(policy, "policy", "seen_terms"));
    SN_TRY(queue_ready(filter, false));
    seen_terms ours = sn_backend_policy(filter->queue.backend);
    sn_deliver_struct(policy, &ours, sizeof ours);
    return SEEN_OK;
}

/* ---- Offers and tasks ---- */

/* Begins each call that changes the queue. `elements` are its items or its tasks. This sets all
 * answers to SEEN_SKIPPED, and copies the terms. */
static seen_status check_arguments(seen_filter *filter, const void *elements, size_t count,
                                   seen_answer *answers, const seen_terms *given,
                                   seen_terms *terms) {
    if (count > 0 && (elements == NULL || answers == NULL)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the items, the tasks or the answers are NULL");
    }
    if (count > 0) {
        memset(answers, SEEN_SKIPPED, count);
    }
    SN_TRY(read_terms(given, terms));
    return queue_ready(filter, true);
}

/* Ends each such call. A call that leaves an item SEEN_UNKNOWN always fails. */
static seen_status final_status(seen_filter *filter, seen_status status, const seen_answer *answers,
                                size_t count) {
    SN_TRY(sn_allow_for_stale_replica(&filter->place->shared, status));
    return count > 0 && memchr(answers, SEEN_UNKNOWN, count) != NULL
               ? sn_fail(SEEN_ERR_UNAVAILABLE, "a reply from %s was lost", filter->location.display)
               : SEEN_OK;
}

/* Offers the items in batches. An item that is still SEEN_SKIPPED after that found the queue
 * full. */
static seen_status offer(seen_filter *filter, const seen_item *items, const seen_item *payloads,
                         size_t count, const seen_terms *terms, seen_answer *answers) {
    sn_backend *backend = filter->queue.backend;
    seen_status status = sn_set_prepare_write(filter->set);
    seen_terms next = *terms;
    for (size_t done = 0; done < count && status == SEEN_OK; done += SN_QUEUE_BATCH) {
        size_t some = sn_min(count - done, SN_QUEUE_BATCH);
        status = sn_queue_offer(&filter->queue, items + done, payloads + done, some, &next,
                                answers + done);
        if (memchr(answers + done, SEEN_SKIPPED, some) != NULL) {
            next.max_waiting = 1; /* a later item must not overtake one that was refused */
        }
    }
    SN_TRY(final_status(filter, status, answers, count));
    size_t refused = 0;
    for (size_t i = 0; i < count; i++) {
        refused += answers[i] == SEEN_SKIPPED;
    }
    return refused == 0
               ? SEEN_OK
               : sn_fail(SEEN_ERR_FULL,
                         "the queue of %s is full, at its bound of %" PRIu64
                         " entries: %zu were not queued",
                         filter->location.display,
                         terms->max_waiting != 0 ? terms->max_waiting : backend->max_waiting,
                         refused);
}

seen_status seen_offer(seen_filter *filter, const seen_item *items, const seen_item *payloads,
                       size_t count, const seen_terms *terms, seen_answer *answers) {
    seen_terms checked;
    SN_TRY(check_arguments(filter, items, count, answers, terms, &checked));
    if (count == 0) { /* which is not counted, since an idle worker makes it all the time */
        sn_backend *backend = filter->queue.backend;
        SN_TRY(sn_set_prepare_write(filter->set));
        return backend->ops->confirm != NULL
                   ? final_status(filter, backend->ops->confirm(backend, true), NULL, 0)
                   : SEEN_OK;
    }
    sn_timing timing = sn_call_begin(count);
    seen_status status =
        offer(filter, items, payloads != NULL ? payloads : items, count, &checked, answers);
    return sn_call_end(&filter->counters, timing, status, SEEN_VERB_OFFER, answers, count);
}

seen_status seen_take(seen_filter *filter, size_t most, const seen_terms *terms, seen_task **tasks,
                      size_t *count) {
    if (tasks == NULL || count == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the pointer for the tasks, or for their count, is NULL");
    }
    *tasks = NULL;
    *count = 0;
    seen_terms checked;
    SN_TRY(check_arguments(filter, NULL, 0, NULL, terms, &checked));
    /* These two would otherwise apply to the attempts whose leases the take finds expired. */
    checked.flags = 0;
    checked.delay_ms = 0;
    sn_timing timing = sn_call_begin(most);
    seen_status status = most > 0 ? sn_queue_take(&filter->queue, sn_min(most, SN_QUEUE_BATCH),
                                                  &checked, tasks, count)
                                  : SEEN_OK;
    filter->counters.tasks_taken += *count;
    status = final_status(filter, status, NULL, 0);
    return sn_call_end(&filter->counters, timing, status, 0, NULL, 0); /* a take has no answers */
}

/* `verb` is for the counters. */
static seen_status change_tasks(seen_filter *filter, seen_verb verb, sn_action action,
                                const seen_task *tasks, size_t count, const seen_terms *terms,
                                seen_answer *answers) {
    seen_terms checked;
    SN_TRY(check_arguments(filter, tasks, count, answers, terms, &checked));
    sn_timing timing = sn_call_begin(count);
    seen_status status = SEEN_OK;
    for (size_t done = 0; done < count && status == SEEN_OK; done += SN_QUEUE_BATCH) {
        status =
            sn_queue_change_tasks(&filter->queue, action, tasks + done,
                                  sn_min(count - done, SN_QUEUE_BATCH), &checked, answers + done);
    }
    status = final_status(filter, status, answers, count);
    return sn_call_end(&filter->counters, timing, status, verb, answers, count);
}

seen_status seen_extend(seen_filter *filter, const seen_task *tasks, size_t count,
                        const seen_terms *terms, seen_answer *answers) {
    return change_tasks(filter, SEEN_VERB_EXTEND, SN_EXTEND, tasks, count, terms, answers);
}

seen_status seen_fail(seen_filter *filter, const seen_task *tasks, size_t count,
                      const seen_terms *terms, seen_answer *answers) {
    return change_tasks(filter, SEEN_VERB_FAIL, SN_FAIL, tasks, count, terms, answers);
}

seen_status seen_put_back(seen_filter *filter, const seen_task *tasks, size_t count,
                          seen_answer *answers) {
    return change_tasks(filter, SEEN_VERB_PUT_BACK, SN_PUT_BACK, tasks, count, NULL, answers);
}

seen_status seen_done(seen_filter *filter, const seen_task *tasks, size_t count,
                      seen_answer *answers) {
    return change_tasks(filter, SEEN_VERB_DONE, SN_DONE, tasks, count, NULL, answers);
}

/* ---- Looking at the queue, and steering it ---- */

seen_status seen_inspect_queue(seen_filter *filter, seen_queue_info *info, seen_page_fn each_page,
                               void *context) {
    SN_TRY(sn_check_struct(info, "info", "seen_queue_info"));
    SN_TRY(queue_ready(filter, false));
    seen_queue_info ours = {0};
    SN_TRY(filter->queue.backend->ops->count(filter->queue.backend, &ours));
    if (each_page != NULL && ours.given_up > 0) {
        SN_TRY(sn_queue_list_given_up(&filter->queue, each_page, context));
    }
    if (ours.waiting + ours.delayed + ours.running + ours.given_up + ours.unrecorded == 0) {
        /* The queue of a filter that is lost must not pass for an empty one. */
        SN_TRY(filter->set->ops->describe(filter->set, SEEN_DETAIL_COUNTS, &(seen_info){0}, NULL,
                                          NULL));
    }
    sn_deliver_struct(info, &ours, sizeof ours);
    return SEEN_OK;
}

static seen_status check_choice(const seen_filter *filter, bool write, sn_choice choice) {
    if (choice.states == 0 || choice.states > SEEN_ANY_STATE) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the states must be some of those in SEEN_ANY_STATE");
    }
    if (choice.items == NULL && choice.count > 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the items are NULL");
    }
    return queue_ready(filter, write);
}

seen_status seen_list_entries(seen_filter *filter, uint32_t states, const seen_item *items,
                              size_t count, seen_entry_fn each_entry, void *context) {
    sn_choice choice = {states, items, count};
    SN_TRY(check_choice(filter, false, choice));
    return each_entry != NULL ? sn_queue_list(&filter->queue, choice, each_entry, context)
                              : sn_fail(SEEN_ERR_ARGUMENT, "the callback is NULL");
}

static seen_status change_chosen(seen_filter *filter, sn_action action, sn_choice choice,
                                 uint64_t *changed) {
    uint64_t count = 0;
    seen_status status = check_choice(filter, true, choice);
    if (status == SEEN_OK) {
        status = sn_queue_change_chosen(&filter->queue, action, choice, &count);
        status = final_status(filter, status, NULL, 0);
    }
    if (changed != NULL) {
        *changed = count;
    }
    return status;
}

seen_status seen_retry_entries(seen_filter *filter, uint32_t states, const seen_item *items,
                               size_t count, uint64_t *changed) {
    return change_chosen(filter, SN_RETRY_NOW, (sn_choice){states, items, count}, changed);
}

seen_status seen_remove_entries(seen_filter *filter, uint32_t states, const seen_item *items,
                                size_t count, uint64_t *changed) {
    return change_chosen(filter, SN_REMOVE, (sn_choice){states, items, count}, changed);
}
