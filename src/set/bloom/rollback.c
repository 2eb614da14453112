/* Notices rollbacks by means of canaries.
 *
 * A shard's count cannot prove a rollback, because writers also lower it to correct it. But a bit
 * that is set stays set. So each handle remembers some recent items that it knows to be in the
 * filter: its *canaries*. When a pass gives a *hint* of a rollback (a count has fallen, or the
 * server may have changed), the handle checks its canaries. If any is new again and the filter was
 * not cleared, there has been a rollback.
 *
 * The first half of the slots holds items that the handle has added, and the second half items that
 * it has found. An item's hash chooses its slot in each half. */
#include "set/bloom/rollback.h"

#include "client/client.h"
#include "core/bytes.h"
#include "set/bloom/chain.h"
#include "set/bloom/lookup.h"
#include "util/error.h"
#include "util/system.h"

enum {
    HALF = SN_CANARIES / 2,
    /* Busy writers make counts fall all the time, so that hint is heeded only this often. */
    CHECK_INTERVAL_MS = 1000
};

/* Some hashes, and the answers that they have just got. */
typedef struct answered {
    const sn_hash *hashes;
    const seen_answer *answers;
    size_t count;
} answered;

/* ---- Keeping canaries ----
 *
 * The functions that change the canaries need the watch's mutex. */

/* The part of the hash that chooses the shard also chooses the slot, so that the canaries are
 * spread over all shards, and so over all masters. */
static size_t slot_of(sn_hash hash) {
    return sn_scale(hash.place, HALF);
}

/* Puts the batch's last items whose answer is `wanted` into one half of the slots. `model` has all
 * but their hashes. Twice as many items as there are slots fill most of them. */
static void keep_canaries(sn_canary *half, sn_canary model, answered batch, seen_answer wanted) {
    size_t end = batch.count;
    for (int kept = 0; kept < 2 * HALF; kept++) {
        const seen_answer *found = memrchr(batch.answers, wanted, end);
        if (found == NULL) {
            return;
        }
        end = (size_t)(found - batch.answers);
        model.hash = batch.hashes[end];
        half[slot_of(model.hash)] = model;
    }
}

/* After a rollback or a clear, the canaries may be missing, and must not prove it a second time. */
static void reset_canaries(sn_rollback_watch *watch) {
    memset(watch->canaries, 0, sizeof watch->canaries);
    watch->rollbacks_at_reset = watch->rollbacks;
    watch->resets++;
}

/* ---- Checking canaries ---- */

/* Whether some item of the batch was answered SEEN_NEW though it is a canary that has not expired.
 * Only canaries from calls up to `last_call` count. A later canary may have been met while this
 * batch was under way, and then this very batch may be what added it. */
static bool has_missing_canary(const sn_canary *canaries, answered batch, uint64_t last_call,
                               uint64_t now) {
    for (size_t i = 0; i < batch.count; i++) {
        if (batch.answers[i] != SEEN_NEW) {
            continue;
        }
        for (size_t slot = slot_of(batch.hashes[i]); slot < SN_CANARIES; slot += HALF) {
            const sn_canary *canary = &canaries[slot];
            if (canary->call != 0 && canary->call <= last_call && now < canary->expires_at &&
                memcmp(&canary->hash, &batch.hashes[i], sizeof canary->hash) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* A canary is missing. Counts that as a rollback, unless a clear explains it, or the chain's marks
 * have shown the same rollback already. This needs the watch's mutex. */
static void count_rollback(sn_rollback_watch *watch, uint64_t cleared_mark) {
    bool was_cleared = cleared_mark % 2 == 1 || cleared_mark > watch->cleared_mark;
    if (!was_cleared && watch->rollbacks == watch->rollbacks_at_reset) {
        watch->rollbacks++;
    }
    watch->cleared_mark = cleared_mark;
    reset_canaries(watch);
}

/* Looks for a missing canary, after a hint. It always looks among the caller's own `batch`, whose
 * add may just have put a missing canary back. If a check is due, it also asks the store about all
 * the canaries. `last_call` is the number of the last call that had ended when the batch began. */
static void look_into_hints(sn_bloom *filter, answered batch, uint64_t last_call) {
    sn_rollback_watch *watch = &filter->watch;
    sn_canary canaries[SN_CANARIES];
    pthread_mutex_lock(&watch->mutex);
    memcpy(canaries, watch->canaries, sizeof canaries);
    bool due = (watch->hints & 1U << SN_NEW_SERVER) != 0 || sn_steady_ms() >= watch->next_check_at;
    if (due) {
        watch->hints = 0;
    }
    uint64_t resets = watch->resets;
    pthread_mutex_unlock(&watch->mutex);

    sn_hash hashes[SN_CANARIES];
    seen_answer answers[SN_CANARIES] = {SEEN_SKIPPED};
    answered checked = {hashes, answers, 0};
    for (size_t slot = 0; due && slot < SN_CANARIES; slot++) {
        if (canaries[slot].call != 0) {
            hashes[checked.count++] = canaries[slot].hash;
        }
    }
    uint64_t began_at = sn_steady_ms();
    sn_client_set_optional(true); /* the caller's items must not wait for a master that is down */
    seen_status status = sn_bloom_lookup(filter, false, hashes, checked.count, answers);
    sn_client_set_optional(false);
    uint64_t now;
    if (sn_stored_now(filter->set.stored, &now) != SEEN_OK) {
        return;
    }
    bool any_missing = has_missing_canary(canaries, batch, last_call, now) ||
                       has_missing_canary(canaries, checked, UINT64_MAX, now);
    /* Reading the chain shows any clear, and counts the rollback if that took a layer away. */
    sn_view view;
    sn_view_get(filter, &view);
    if (any_missing && sn_view_refresh(filter, &view, false) != SEEN_OK) {
        return;
    }

    pthread_mutex_lock(&watch->mutex);
    if (any_missing && watch->resets == resets) { /* or another thread has dealt with it */
        count_rollback(watch, view.marks.at[SN_CLEARED]);
    }
    if (due) {
        if (status != SEEN_OK) {
            watch->hints |= 1U << SN_COUNT_FELL; /* so that the check is made again later */
        }
        /* On a slow link, the checks may take at most a fifth of the time. */
        uint64_t ended_at = sn_steady_ms();
        uint64_t pause_ms = sn_max(CHECK_INTERVAL_MS, 4 * (ended_at - began_at));
        watch->next_check_at = any_missing || checked.count == 0 ? 0 : ended_at + pause_ms;
    }
    pthread_mutex_unlock(&watch->mutex);
}

/* Makes canaries of a batch that has just been answered. `resets` is the watch's count from before
 * the batch, and `began_at` the window's time from then. */
static void remember_batch(sn_bloom *filter, bool add, answered batch, uint64_t resets,
                           uint64_t began_at) {
    sn_rollback_watch *watch = &filter->watch;
    uint64_t window_ms = filter->root->window_ms;
    pthread_mutex_lock(&watch->mutex);
    uint64_t cleared_mark = filter->store->cleared_mark;
    if (watch->rollbacks != watch->rollbacks_at_reset || cleared_mark > watch->cleared_mark) {
        watch->cleared_mark = sn_max(watch->cleared_mark, cleared_mark);
        reset_canaries(watch);
    }
    sn_canary model = {.call = ++watch->calls,
                       .expires_at = window_ms != 0 ? began_at + window_ms : UINT64_MAX};
    /* A rollback or a clear during the batch may have taken the batch's own items away. */
    if (watch->resets == resets) {
        if (add) {
            keep_canaries(watch->canaries, model, batch, SEEN_NEW);
        }
        /* With a window, there is no telling when an item that was only found will expire. */
        if (window_ms == 0) {
            keep_canaries(watch->canaries + HALF, model, batch, SEEN_OLD);
        }
    }
    pthread_mutex_unlock(&watch->mutex);
}

seen_status sn_bloom_lookup_and_watch(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                                      seen_answer *answers) {
    sn_bloom *filter = sn_bloom_of(set);
    uint64_t last_call = filter->watch.calls;
    uint64_t resets = filter->watch.resets;
    uint64_t began_at;
    SN_TRY(sn_stored_now(set->stored, &began_at));
    seen_status status = sn_bloom_lookup(filter, add, hashes, count, answers);
    answered batch = {hashes, answers, count};
    if (filter->watch.hints != 0 &&
        (status == SEEN_OK || memchr(answers, SEEN_NEW, count) != NULL)) {
        sn_failure failure = {0}; /* the caller's error must outlast any that the check meets */
        sn_failure_keep(&failure, status);
        look_into_hints(filter, batch, last_call);
        (void)sn_failure_restore(&failure);
    }
    remember_batch(filter, add, batch, resets, began_at);
    return status;
}
