/* Runs offer.lua and change.lua, and confirm.lua to look for a rollback. */
#include "queue/redis/changes.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "queue/redis/reading.h"
#include "util/error.h"
#include "util/system.h"

enum {
    SIZES_LAST_MS = 100, /* how long an offer trusts the sizes of the other partitions */
    CONFIRM_PAUSE_MS = 100,
    CHANGE_HEAD = SN_NAME_SIZE + 8 + 1 + 4 + 8,
    REPEATED_AT_ONCE = 32 /* requests */
};

/* ---- Requests and answers ---- */

static void write_change(const void *element, sn_writer *writer) {
    const sn_change *change = element;
    uint8_t *bytes = sn_write_space(writer, CHANGE_HEAD + change->body.size);
    if (bytes != NULL) {
        sn_name_encode(change->hash, bytes);
        sn_put(bytes + SN_NAME_SIZE, 8, change->token);
        bytes[SN_NAME_SIZE + 8] = (uint8_t)(change->forced + 2 * change->if_absent);
        sn_put(bytes + SN_NAME_SIZE + 9, 4, (uint32_t)change->priority);
        sn_put_number(bytes + SN_NAME_SIZE + 13, change->delay_ms);
        memcpy(bytes + CHANGE_HEAD, change->body.size > 0 ? change->body.data : "",
               change->body.size);
    }
}

static size_t weigh_change(const void *element) {
    return CHANGE_HEAD + ((const sn_change *)element)->body.size;
}

static bool accept_letters(sn_script_call *call) {
    return sn_results_are(call, "s") && call->results[0].size == call->element_count &&
           strspn(call->results[0].text, "SNOBY") == call->element_count;
}

static seen_answer answer_at(const sn_script_call *call, size_t index) {
    switch (call->results[0].text[index]) {
    case 'N':
        return SEEN_NEW;
    case 'O':
        return SEEN_OLD;
    case 'B':
        return SEEN_BUSY;
    case 'Y':
        return SEEN_YOURS;
    default:
        return SEEN_SKIPPED;
    }
}

/* Notes the partition's size, and remembers the offers that it has accepted. */
static bool accept_offers(sn_script_call *call) {
    if (!accept_letters(call) || !sn_results_are(call, "si")) {
        return false;
    }
    call->backend->partitions[call->partition].size = (uint64_t)call->results[1].integer;
    sn_change accepted[SN_SCRIPT_BATCH];
    size_t count = 0;
    for (size_t i = 0; i < call->element_count; i++) {
        if (answer_at(call, i) == SEEN_NEW || answer_at(call, i) == SEEN_BUSY) {
            accepted[count++] = *(const sn_change *)call->elements[i];
        }
    }
    sn_recent_remember(call->backend, call->partition, call->expected, call->tally, accepted,
                       count);
    return true;
}

/* Runs the calls in one round trip, and sets the answers of their changes, even if some calls fail.
 * With no reply, the answers are SEEN_UNKNOWN if the script may have run. */
static seen_status run_changes(sn_script_call *calls, size_t count) {
    seen_status status = sn_run_scripts(calls, count);
    for (const sn_script_call *call = calls; call < calls + count; call++) {
        for (size_t i = 0;
             i < call->element_count && (call->exchange.done || call->exchange.in_doubt); i++) {
            sn_answer_changes(call->elements[i], 1,
                              call->exchange.done ? answer_at(call, i) : SEEN_UNKNOWN);
        }
    }
    return status == SEEN_OK ? sn_expect_no_skips(calls, count) : status;
}

/* ---- The bound ---- */

/* The number of entries in the whole queue, as the partitions last reported it. */
static uint64_t total_size(const sn_redis_backend *backend) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < backend->partition_count; i++) {
        total += backend->partitions[i].size;
    }
    return total;
}

/* Tells each call how many entries the other partitions have, with `coming` more. */
static void tell_other_sizes(sn_script_call *calls, size_t count, uint64_t coming) {
    uint64_t total = total_size(calls->backend);
    for (sn_script_call *call = calls; call < calls + count; call++) {
        uint64_t own = call->backend->partitions[call->partition].size;
        call->amount = total - sn_min(total, own) + coming - sn_min(coming, call->element_count);
    }
}

static bool must_go_one_by_one(const sn_redis_backend *backend, const sn_changes *batch) {
    seen_terms stored = sn_backend_policy(&backend->base);
    seen_terms policy = sn_terms_with_policy(batch->terms, &stored);
    return stored.order != SEEN_HOTTEST && total_size(backend) + batch->count > policy.max_waiting;
}

/* A script sees only its own partition, so it is told how much room the others leave. Near a bound
 * that refuses offers, the calls run one by one, so that they do not all take the same room, and no
 * item overtakes one that was refused. A queue that drops is always near its bound, so there each
 * call assumes that the others take theirs. */
static seen_status offer_within_bound(sn_redis_backend *backend, const sn_changes *batch,
                                      sn_script_batches *all) {
    if ((backend->partition_count > 1 || all->count > 1) &&
        (sn_steady_ms() >= backend->sizes_read_at + SIZES_LAST_MS ||
         must_go_one_by_one(backend, batch))) {
        seen_status status = sn_survey_partitions(backend, NULL);
        SN_TRY(sn_backend_may_go_on(&backend->base, status) ? SEEN_OK : status);
    }
    if (!must_go_one_by_one(backend, batch)) {
        tell_other_sizes(
            all->calls, all->count,
            backend->base.order == SEEN_HOTTEST && backend->partition_count > 1 ? batch->count : 0);
        return run_changes(all->calls, all->count);
    }
    sn_failure failure = {0};
    bool has_refused = false;
    for (sn_script_call *call = all->calls; call < all->calls + all->count; call++) {
        tell_other_sizes(call, 1, 0);
        call->amount = has_refused ? UINT64_MAX : call->amount;
        sn_failure_keep(&failure, run_changes(call, 1));
        has_refused |= call->exchange.done && strchr(call->results[0].text, 'S') != NULL;
        if (!sn_backend_may_go_on(&backend->base, failure.status)) {
            break;
        }
    }
    return sn_failure_restore(&failure);
}

/* ---- Applying changes ---- */

/* Runs the short finish.lua for each call, and then change.lua for the calls that it declined. */
static seen_status finish_tasks(sn_script_batches *all) {
    for (sn_script_call *call = all->calls; call < all->calls + all->count; call++) {
        call->script = SN_SCRIPT_FINISH;
        call->write_element = sn_write_name;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_send_scripts(all->calls, all->count));
    sn_failure_keep(&failure, sn_expect_no_skips(all->calls, all->count));
    size_t left = 0;
    for (size_t i = 0; i < all->count; i++) {
        sn_script_call call = all->calls[i];
        if (call.exchange.done && !call.has_finished) {
            call.exchange.done = false;
            call.script = SN_SCRIPT_CHANGE;
            call.write_element = write_change;
            all->calls[left++] = call;
        }
    }
    all->count = left;
    sn_failure_keep(&failure, run_changes(all->calls, left));
    return sn_failure_restore(&failure);
}

seen_status sn_redis_apply_changes(sn_backend *base, const sn_changes *batch) {
    static const char *const actions[] = {
        [SN_OFFER] = "offer",       [SN_EXTEND] = "extend",   [SN_FAIL] = "fail",
        [SN_PUT_BACK] = "put_back", [SN_DONE] = "done",       [SN_KEEP] = "keep",
        [SN_DISCARD] = "discard",   [SN_RETRY_NOW] = "retry", [SN_REMOVE] = "remove"};
    sn_redis_backend *backend = sn_redis_backend_of(base);
    bool offers = batch->action == SN_OFFER;
    uint32_t partitions;
    SN_TRY(sn_find_partitions(backend, sn_action_stores(batch->action), &partitions));
    if (partitions == 0) {
        sn_answer_changes(batch->changes, batch->count, sn_answer_with_no_queue(batch->action));
        return SEEN_OK;
    }
    sn_script_call model = {.backend = backend,
                            .script = offers ? SN_SCRIPT_OFFER : SN_SCRIPT_CHANGE,
                            .action = actions[batch->action],
                            .terms = batch->terms,
                            .amount = batch->states,
                            .write_element = write_change,
                            .accept = offers ? accept_offers : accept_letters,
                            .skips_migrating = base->location->place->fail_fast};
    sn_script_batches all;
    seen_status status = sn_make_batches(&all, &model, batch->changes, sizeof *batch->changes,
                                         batch->count, weigh_change);
    if (status == SEEN_OK && offers) {
        status = offer_within_bound(backend, batch, &all);
    } else if (status == SEEN_OK) {
        status = batch->action == SN_DONE && !backend->has_met_forced
                     ? finish_tasks(&all)
                     : run_changes(all.calls, all.count);
    }
    return sn_finish_writing(backend, sn_free_batches(&all, status));
}

/* ---- After a rollback ---- */

/* Makes the call that offers these entries again, with what is left of their delays. */
static sn_script_call repetition(sn_redis_backend *backend, sn_remembered *undone,
                                 const void **elements) {
    uint64_t now = sn_steady_ms();
    for (size_t i = 0; i < undone->count; i++) {
        sn_change *change = &undone->changes[i];
        change->delay_ms -= sn_min(change->delay_ms, now - undone->made_at);
        elements[i] = change;
    }
    undone->made_at = now;
    return (sn_script_call){.backend = backend,
                            .script = SN_SCRIPT_OFFER,
                            .partition = undone->partition,
                            .action = "repeat",
                            .elements = elements,
                            .element_count = undone->count,
                            .write_element = write_change,
                            .weight = (uint32_t)undone->bytes,
                            .accept = accept_offers,
                            .skips_migrating = true};
}

typedef struct repetitions {
    sn_script_call calls[REPEATED_AT_ONCE];
    sn_remembered *undone[REPEATED_AT_ONCE];
    const void *elements[REPEATED_AT_ONCE][SN_SCRIPT_BATCH];
} repetitions;

static seen_status repeat_undone(sn_redis_backend *backend, bool must_wait) {
    repetitions *some = backend->has_undone ? malloc(sizeof *some) : NULL;
    seen_status status = some != NULL || !backend->has_undone ? SEEN_OK : sn_out_of_memory();
    while (some != NULL && status == SEEN_OK && backend->has_undone) {
        size_t count = 0;
        for (; count < REPEATED_AT_ONCE &&
               (some->undone[count] = sn_recent_next_undone(backend)) != NULL;
             count++) {
            some->calls[count] = repetition(backend, some->undone[count], some->elements[count]);
        }
        some->calls->is_optional = !must_wait;
        status = sn_run_scripts(some->calls, count);
        status = status == SEEN_OK ? sn_expect_no_skips(some->calls, count) : status;
        for (size_t i = 0; i < count; i++) {
            sn_recent_settle(backend, some->undone[i], some->calls[i].exchange.done);
        }
        sn_free_replies(some->calls, count);
    }
    free(some);
    return status;
}

/* Asks each partition that this handle has changed whether it still has those changes. */
static seen_status confirm_partitions(sn_redis_backend *backend, bool must_wait) {
    uint32_t partitions = backend->partition_count;
    sn_script_batches all = {.calls = calloc(partitions, sizeof *all.calls)};
    if (all.calls == NULL) {
        return sn_out_of_memory();
    }
    sn_epoch epoch = sn_client_epoch(sn_client_of(backend));
    for (uint32_t i = 0; i < partitions; i++) {
        if (sn_recent_expect(backend, i).tally.requests > 0) {
            all.calls[all.count++] = (sn_script_call){.backend = backend,
                                                      .script = SN_SCRIPT_CONFIRM,
                                                      .partition = i,
                                                      .is_optional = !must_wait,
                                                      .skips_migrating = true};
        }
    }
    seen_status status = sn_run_scripts(all.calls, all.count);
    status = status == SEEN_OK ? sn_expect_no_skips(all.calls, all.count) : status;
    if (status == SEEN_OK) {
        backend->confirmed_in = epoch;
        sn_recent_trim(backend);
    }
    return sn_free_batches(&all, status);
}

seen_status sn_rank_anew(sn_redis_backend *backend) {
    backend->must_rank_any = false;
    uint64_t damaged = 0;
    for (uint32_t i = 0; i < backend->partition_count; i++) {
        if (!atomic_exchange(&backend->partitions[i].must_rank, false)) {
            continue;
        }
        seen_status status = sn_rebuild_pages(backend, i, "page", &damaged);
        if (status != SEEN_OK) {
            backend->partitions[i].must_rank = true;
            backend->must_rank_any = true;
            return status;
        }
    }
    return damaged == 0 ? SEEN_OK : sn_queue_damaged(&backend->base, "an entry does not decode");
}

static seen_status catch_up(sn_redis_backend *backend, bool confirms, bool must_wait) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, confirms ? confirm_partitions(backend, must_wait) : SEEN_OK);
    if (failure.status == SEEN_OK && backend->must_rank_any) {
        sn_failure_keep(&failure, sn_rank_anew(backend));
    }
    if (failure.status == SEEN_OK || backend->partition_count > 1) {
        sn_failure_keep(&failure, repeat_undone(backend, must_wait));
    }
    if (failure.status != SEEN_OK) {
        backend->next_confirm_try = sn_steady_ms() + CONFIRM_PAUSE_MS;
    }
    return sn_failure_restore(&failure);
}

/* After Sentinel's planned failover the old master goes on answering for some seconds, so a handle
 * that has written since the last time asks anew who the master is. */
seen_status sn_redis_confirm(sn_backend *base, bool must_wait) {
    sn_redis_backend *backend = sn_redis_backend_of(base);
    if (backend->partition_count == 0) {
        return SEEN_OK;
    }
    if (atomic_exchange(&backend->has_written, false)) {
        sn_client_doubt_masters(sn_client_of(backend));
    }
    return catch_up(backend, true, must_wait);
}

/* An operation has checked at most the partitions that it used. In a new epoch, any may have been
 * rolled back. */
seen_status sn_finish_writing(sn_redis_backend *backend, seen_status status) {
    bool is_single = backend->partition_count == 1;
    bool confirms = backend->confirmed_in != sn_client_epoch(sn_client_of(backend));
    if ((!confirms && !backend->has_undone && !backend->must_rank_any) ||
        (is_single && status == SEEN_ERR_UNAVAILABLE) ||
        sn_steady_ms() < backend->next_confirm_try) {
        return status;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    (void)catch_up(backend, confirms, false);
    return sn_failure_restore(&failure);
}
