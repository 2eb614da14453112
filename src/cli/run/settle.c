/* This file makes the calls in the table of settle.h, and acts on their answers. */
#include "run/settle.h"

#include <inttypes.h>

#include "base/clock.h"

enum {
    REMINDER_MS = 60000
};

/* ---- Asking about slots ---- */

/* Returns the request that renews or settles `slot`, and the slots that are like it. */
static filter_request request_for(const job_pool *pool, const job_slot *slot) {
    const settings *given = pool->settings;
    filter_request request = {.terms = given_policy(given),
                              .tasks = given->queue ? pool->asked_tasks : NULL};
    if (slot->state == SLOT_RUNNING) {
        request.verb = given->queue ? SEEN_VERB_EXTEND : SEEN_VERB_CLAIM;
        request.duration_ms = given->lease_ms;
    } else if (slot->state == SLOT_SUCCEEDED) {
        request.verb = given->queue ? SEEN_VERB_DONE : SEEN_VERB_ADD;
    } else if (slot->state == SLOT_FAILED) {
        const job_failure *failure = &slot->failure;
        request.verb = given->queue ? SEEN_VERB_FAIL : SEEN_VERB_RELEASE;
        request.duration_ms = failure->delay_ms > 0 ? failure->delay_ms : given->cooldown_ms;
        request.terms.delay_ms = failure->delay_ms;
        request.terms.flags = failure->gives_up ? SEEN_GIVE_UP : 0;
        request.terms.reason = failure->reason;
    } else if (slot->state == SLOT_DIED && given->queue) {
        /* One of the jobs may have killed the supervisor, and would do so for ever if its task were
         * put back. A lease that runs out makes the queue look for the culprit. */
        request.verb = SEEN_VERB_EXTEND;
        request.terms.lease_ms = 1;
    } else {
        request.verb = given->queue ? SEEN_VERB_PUT_BACK : SEEN_VERB_RELEASE;
    }
    return request;
}

static bool need_same_request(const job_slot *first, const job_slot *second) {
    return first->state == second->state &&
           (first->state != SLOT_FAILED || failures_are_alike(&first->failure, &second->failure));
}

/* Makes one call about all the slots that need the same request as `model`, and leaves the result
 * in `asked` and `asked_slots`. The answers are never guessed, so that no success passes for
 * recorded. */
static void ask_about_slots_like(job_pool *pool, const job_slot *model) {
    size_t count = 0;
    for (size_t i = 0; i < pool->settings->jobs; i++) {
        const job_slot *slot = &pool->slots[i];
        if (need_same_request(model, slot)) {
            pool->asked_slots[count] = i;
            pool->asked_tasks[count] = (seen_task){.item = slot->key, .token = slot->token};
            pool->asked.keys[count++] = slot->key;
        }
    }
    pool->asked.count = count;
    filter_request request = request_for(pool, model);
    pool_ask(pool, &request, &pool->asked);
}

/* ---- Renewing leases ---- */

/* The queue does not say why a task is no longer this worker's, but the clock does. */
static const char *how_lease_was_lost(const job_pool *pool, const job_slot *slot) {
    if (!pool->settings->queue) {
        return "lease has passed to another worker";
    }
    return clock_ms() < slot->lease_end_ms
               ? "entry was removed, done by another worker, or rolled back"
               : "lease ran out before it was renewed";
}

void renew_leases(job_pool *pool) {
    uint64_t asked_ms = clock_ms();
    ask_about_slots_like(pool, &(job_slot){.state = SLOT_RUNNING});
    pool->next_renewal_ms = pool_renewal_time(pool, asked_ms);
    pool->renewal_was_missed = false;
    for (size_t i = 0; i < pool->asked.count; i++) {
        job_slot *slot = &pool->slots[pool->asked_slots[i]];
        seen_answer answer = pool->asked.answers[i];
        if (is_unanswered(answer)) {
            pool->renewal_was_missed = true;
        } else if (answer == SEEN_OLD && clock_ms() < slot->lease_end_ms) {
            /* No other job can have run under this lease, so this is a false positive or an add. */
            slot->state = SLOT_RUNNING_UNLEASED;
        } else if (answer == SEEN_OLD || answer == SEEN_BUSY) {
            say("stopping a job whose %s: %s", how_lease_was_lost(pool, slot),
                name_of_job(slot->line, slot->key).text);
            slot->state = SLOT_LEASE_LOST;
            supervisor_stop_job(&pool->supervisor, pool->asked_slots[i]);
        } else {
            slot->lease_end_ms = asked_ms + pool->lease_ms;
        }
    }
}

/* ---- Naming failures ---- */

static bool was_given_up(const job_pool *pool, const job_slot *slot, seen_answer answer) {
    return pool->settings->queue && answer == SEEN_YOURS &&
           (slot->failure.gives_up || slot->attempt >= pool->attempts);
}

/* Returns the words after "failed", which say what has become of the line. */
static message sequel_of_failure(const job_pool *pool, const job_slot *slot, seen_answer answer) {
    message delay = format_duration(slot->failure.delay_ms);
    bool is_delayed = answer == SEEN_YOURS && slot->failure.delay_ms > 0;
    if (!pool->settings->queue) {
        return is_delayed ? message_of(", and cools down for %s", delay.text) : (message){{0}};
    }
    message attempt = message_of(" on attempt %" PRIu32, slot->attempt);
    if (was_given_up(pool, slot, answer)) {
        return message_of("%s, and is given up", attempt.text);
    }
    if (answer != SEEN_YOURS) {
        return message_of("%s, which is not counted, since %s", attempt.text,
                          is_unanswered(answer) ? "the queue could not be told"
                                                : "the task was no longer this worker's");
    }
    message of_all = message_of("%s of %" PRIu32, attempt.text, pool->attempts);
    return is_delayed ? message_of("%s, and is due again in %s", of_all.text, delay.text) : of_all;
}

/* ---- Settling slots ---- */

/* The slot's memory stays until the slot is reused, since an abandoned call may still read it. */
void vacate_slot(job_pool *pool, job_slot *slot, seen_answer answer) {
    if (slot->state == SLOT_SUCCEEDED) {
        pool->counts.done++;
        if (is_unanswered(answer)) {
            pool->counts.unrecorded++;
            journal_spill(&pool->journal, SPILL_UNRECORDED, slot->saved.data, slot->saved.size);
        }
    } else if (slot->state == SLOT_FAILED) {
        pool->counts.failed++;
        pool->counts.given_up += was_given_up(pool, slot, answer);
        if (!pool->settings->quiet || slot->failure.is_warning) {
            say("%s failed%s: %s", name_of_job(slot->line, slot->key).text,
                sequel_of_failure(pool, slot, answer).text, slot->failure.reason);
        }
    } else if (slot->state == SLOT_LEASE_LOST) {
        pool->counts.skipped++;
    } else {
        pool->counts.unfinished++;
        pool_spill_unfinished(pool, slot->saved);
    }
    slot->state = SLOT_FREE;
    pool->busy_slots--;
}

/* For a task that is done, the answer SEEN_YOURS means that the filter is full. */
static void warn_of_full_filter(job_pool *pool, const job_slot *slot, seen_answer answer) {
    if (pool->settings->queue && slot->state == SLOT_SUCCEEDED && answer == SEEN_YOURS &&
        !pool->filter_was_full) {
        say("warning: %s has no room, so its queue keeps the items that are done until it has",
            redacted(pool->caller.target.address).text);
        pool->filter_was_full = true;
    }
}

/* Settles the slots in `state`, with one call for each request that they need. */
static void settle_slots(job_pool *pool, slot_state state) {
    for (size_t first = 0; first < pool->settings->jobs; first++) {
        if (pool->slots[first].state != state || pool->slots[first].asked_in == pool->round) {
            continue;
        }
        ask_about_slots_like(pool, &pool->slots[first]);
        for (size_t i = 0; i < pool->asked.count; i++) {
            job_slot *slot = &pool->slots[pool->asked_slots[i]];
            seen_answer answer = pool->asked.answers[i];
            slot->asked_in = pool->round;
            warn_of_full_filter(pool, slot, answer);
            if (!is_unanswered(answer) || !pool_has_postponed_calls(pool)) {
                vacate_slot(pool, slot, answer);
            }
        }
    }
}

void settle_ended_jobs(job_pool *pool) {
    pool->round++;
    settle_slots(pool, SLOT_SUCCEEDED);
    settle_slots(pool, SLOT_FAILED);
    settle_slots(pool, SLOT_UNFINISHED);
    settle_slots(pool, SLOT_DIED);
    /* In a long outage every success adds a line, so the file is named at most once a minute. */
    if (clock_ms() >= pool->next_reminder_ms &&
        journal_report_spill(&pool->journal, SPILL_UNRECORDED)) {
        pool->next_reminder_ms = clock_ms() + REMINDER_MS;
    }
    pool_update_journal(pool);
}
