/* A fresh mirror answers "seen" by itself, under the read lock. "New" always needs the log: a check
 * reads the log to its end and looks again, and an add appends the absent items as a record, and
 * learns which of them it won as it reads that record back.
 *
 * A call that needs the log joins a list. Whichever of their threads next holds the mirror serves
 * all the calls of one verb together, so threads that add at once share a round trip. */
#include "set/mirror/items.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "set/mirror/tables.h"
#include "set/mirror/upkeep.h"
#include "set/stored/items.h"
#include "util/system.h"

enum {
    /* The most keys in an add record. With a few more, Redis's allocator would round the record's
     * size up by a fifth. */
    ADDED_KEYS = SN_RECORD_KEYS - 16,
    BATCH_LIMIT = 8 * ADDED_KEYS /* of one call; a record may have the new items of all of it */
};

_Static_assert((int)SN_RECORD_KEYS <= (int)SN_MAX_DUPLICATES_BATCH, "see drop_duplicates");

/* ---- Looking items up ---- */

/* An item whose win the mirror owes must not be answered "seen" to an add. */
static void hide_owed_wins(const sn_contents *contents, uint64_t first_live, const uint64_t *keys,
                           size_t count, bool *found) {
    for (size_t table = 0; table < contents->table_count; table++) {
        const sn_held_table *held = &contents->tables[table];
        for (size_t i = 0; held->info.generation >= first_live && i < count; i++) {
            found[i] = found[i] && !sn_is_owed(held, keys[i]);
        }
    }
}

/* Sets each answer to SEEN_OLD if the mirror has the item, and otherwise to SEEN_SKIPPED. Returns
 * whether that was all loaded. The caller holds the mirror, or has the read lock. `count` is at
 * most SN_RECORD_KEYS. */
static bool find_items(const sn_mirror *mirror, seen_verb verb, uint64_t now, const sn_hash *hashes,
                       size_t count, seen_answer *answers) {
    const sn_contents *contents = mirror->contents;
    uint64_t first_live = now != 0 ? sn_first_live(mirror->root, now) : 0;
    uint64_t keys[SN_RECORD_KEYS];
    bool found[SN_RECORD_KEYS];
    keys[0] = 0;
    for (size_t i = 0; i < count; i++) {
        keys[i] = hashes[i].place;
    }
    sn_contents_find(contents, first_live, keys, count, found);
    if (verb == SEEN_VERB_ADD && contents->owed_count > 0) {
        hide_owed_wins(contents, first_live, keys, count, found);
    }
    bool is_loaded = true;
    for (size_t i = 0; contents->loaded_count < SN_SECTORS && i < count; i++) {
        is_loaded &= contents->is_loaded[sn_sector_of(keys[i])];
    }
    if (mirror->base != NULL) {
        sn_base_check(mirror->base, now, hashes, count, answers);
        for (size_t i = 0; i < count; i++) {
            is_loaded &= found[i] || answers[i] != SEEN_SKIPPED;
            found[i] |= answers[i] == SEEN_OLD;
        }
    }
    for (size_t i = 0; i < count; i++) {
        answers[i] = found[i] ? SEEN_OLD : SEEN_SKIPPED;
    }
    return is_loaded;
}

/* ---- Calls that wait for the log ---- */

typedef struct sn_waiting_call {
    seen_verb verb; /* SEEN_VERB_CHECK, _ADD or _FORGET */
    const sn_hash *hashes;
    size_t count;
    seen_answer *answers; /* those that are SEEN_SKIPPED are still to be given */
    uint64_t
        changes_when_absent; /* the mirror's `changes` when those items were found absent, or 0 */
    size_t answered;         /* the items before this index all have their answers */
    bool is_done;
    sn_failure failure;
    struct sn_waiting_call *next;
} waiting_call;

/* The calls that the holder is serving, and up to one record's worth of their items. */
typedef struct sn_batch {
    seen_verb verb;
    waiting_call *calls;
    uint64_t now;
    /* The mirror has been up to date at some moment since the calls began. For a check, the log
     * must have been read since then. */
    bool is_synced;
    /* The reply to an add was lost, and its record then turned out void. If the mirror loses an
     * outcome after that, an item that is present may be that record's; see watch_for_healing in
     * log.c. */
    bool add_was_missed;
    uint64_t lost_outcomes_then;

    size_t count;
    uint64_t changes_when_absent; /* as in a call */
    sn_hash hashes[SN_RECORD_KEYS];
    seen_answer *answers[SN_RECORD_KEYS];
    uint64_t keys[SN_RECORD_KEYS];
} batch;

/* Fills the batch with the first items that have no answer yet. */
static void gather(const sn_mirror *mirror, batch *self) {
    self->count = 0;
    self->changes_when_absent = mirror->changes;
    for (waiting_call *call = self->calls; call != NULL; call = call->next) {
        while (call->answered < call->count && call->answers[call->answered] != SEEN_SKIPPED) {
            call->answered++;
        }
        size_t count = self->count;
        for (size_t i = call->answered; i < call->count && count < SN_RECORD_KEYS; i++) {
            self->hashes[count] = call->hashes[i];
            self->answers[count] = &call->answers[i];
            count += call->answers[i] == SEEN_SKIPPED;
        }
        if (count > self->count && call->changes_when_absent != mirror->changes) {
            self->changes_when_absent = 0;
        }
        self->count = count;
    }
}

static void drop_answered(batch *self) {
    size_t kept = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->hashes[kept] = self->hashes[i];
        self->answers[kept] = self->answers[i];
        kept += *self->answers[i] == SEEN_SKIPPED;
    }
    self->count = kept;
}

/* Sets the keys, which are those of the first of equal items. The answers of the others move to
 * the end, from the new `count` on. An add gives those in its next step. */
static void drop_duplicates(batch *self) {
    uint16_t firsts[SN_RECORD_KEYS];
    (void)sn_find_duplicates(self->hashes, self->count, firsts);
    size_t kept = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->keys[kept] = self->hashes[i].place;
        seen_answer *answer = self->answers[i];
        self->answers[i] = self->answers[kept];
        self->answers[kept] = answer;
        kept += firsts[i] == i;
    }
    self->count = kept;
}

/* A sector is loaded before any of its items is logged. A version that was written later could have
 * that very item, and would hide its win.
 *
 * A long load may leave the mirror behind the log's start, where it could not learn what a record
 * has won. So it then reads the log before it appends anything. */
static seen_status load_for(sn_mirror *mirror, const batch *self) {
    uint64_t began = sn_steady_ms();
    if (mirror->contents->loaded_count < SN_SECTORS) {
        sn_load load = {0};
        for (size_t i = 0; i < self->count; i++) {
            load.wanted[sn_sector_of(self->hashes[i].place)] = true;
        }
        SN_TRY(sn_load_sectors(mirror, &load));
    }
    SN_TRY(mirror->base != NULL ? sn_base_load(mirror->base, self->hashes, self->count) : SEEN_OK);
    return sn_steady_ms() > began + SN_STALENESS_MS ? sn_log_read(mirror) : SEEN_OK;
}

/* With a window, a win in a past generation may be about to expire, and another worker would then
 * win the item too. So that item is added again instead, unless another worker has done so. */
static seen_status pay_owed_win(sn_mirror *mirror, const batch *self, sn_held_table *held,
                                size_t index) {
    const uint64_t *key = &self->hashes[index].place;
    bool is_present_generation = held->info.generation >= sn_generation_at(mirror->root, self->now);
    bool is_added_again;
    sn_contents_find(mirror->contents, held->info.generation + 1, key, 1, &is_added_again);
    if (!is_present_generation && !is_added_again) {
        return SEEN_OK;
    }
    if (!is_added_again) {
        *self->answers[index] = SEEN_NEW;
    }
    return sn_set_owed(mirror->contents, held, *key, false);
}

static seen_status pay_owed_wins(sn_mirror *mirror, batch *self) {
    sn_contents *contents = mirror->contents;
    seen_status status = SEEN_OK;
    sn_begin_change(mirror);
    for (size_t table = 0; table < contents->table_count; table++) {
        for (size_t i = 0; i < self->count && status == SEEN_OK; i++) {
            if (sn_is_owed(&contents->tables[table], self->hashes[i].place)) {
                status = pay_owed_win(mirror, self, &contents->tables[table], i);
            }
        }
    }
    if (status != SEEN_OK) {
        sn_discard_contents(mirror);
    }
    sn_end_change(mirror);
    drop_answered(self);
    return status;
}

/* The answer to an add whose item is present. */
static seen_answer answer_for_present(const sn_mirror *mirror, const batch *self) {
    bool may_be_ours = self->add_was_missed && self->lost_outcomes_then != mirror->lost_outcomes;
    return may_be_ours ? SEEN_UNKNOWN : SEEN_OLD;
}

/* Answers the items that the mirror has, and leaves the absent in the batch. */
static seen_status answer_present(sn_mirror *mirror, batch *self) {
    if (self->verb == SEEN_VERB_ADD && mirror->contents->owed_count > 0) {
        SN_TRY(pay_owed_wins(mirror, self));
    }
    seen_answer found[SN_RECORD_KEYS];
    (void)find_items(mirror, self->verb, self->now, self->hashes, self->count, found);
    seen_answer present = answer_for_present(mirror, self);
    for (size_t i = 0; i < self->count; i++) {
        *self->answers[i] = found[i] == SEEN_OLD ? present : SEEN_SKIPPED;
    }
    drop_answered(self);
    self->changes_when_absent = mirror->contents->owed_count == 0 ? mirror->changes : 0;
    return SEEN_OK;
}

/* Appends the batch's keys, and answers them from what the record did. */
static seen_status log_keys(sn_mirror *mirror, batch *self, sn_log_record record) {
    uint64_t lost_outcomes = mirror->lost_outcomes;
    record.keys = self->keys;
    seen_status status = sn_log_append(mirror, record);
    const sn_own_record *own = &mirror->own;
    if (own->fate == SN_VOID) {
        if (own->reply_was_lost && record.kind == SN_RECORD_ADD && !self->add_was_missed) {
            self->add_was_missed = true;
            self->lost_outcomes_then = lost_outcomes;
        }
        return status;
    }
    bool is_known = own->fate == SN_APPLIED;
    seen_answer if_present = is_known ? answer_for_present(mirror, self) : SEEN_UNKNOWN;
    seen_answer if_absent = is_known ? SEEN_NEW : SEEN_UNKNOWN;
    for (size_t i = 0; i < record.count; i++) {
        *self->answers[i] = own->had[i] ? if_present : if_absent;
    }
    return status;
}

static seen_status add_absent(sn_mirror *mirror, batch *self) {
    seen_status failed = sn_failure_restore(&mirror->checkpoint_failure);
    mirror->checkpoint_failure.status = SEEN_OK;
    SN_TRY(failed);
    if (!sn_can_add(mirror, self->now)) {
        return sn_make_room(mirror, self->now);
    }
    drop_duplicates(self);
    const sn_table_info *open = sn_open_table(&mirror->state.tables);
    mirror->own.changes_when_absent = self->changes_when_absent;
    return log_keys(
        mirror, self,
        (sn_log_record){.kind = SN_RECORD_ADD,
                        .width = open->width,
                        .count = sn_min(sn_min(self->count, ADDED_KEYS), sn_room_in(open))});
}

/* An absent item is logged too. The store may only have lost it, and no worker must put it back. */
static seen_status forget(sn_mirror *mirror, batch *self) {
    if (mirror->base != NULL) {
        seen_answer in_base[SN_RECORD_KEYS];
        sn_base_check(mirror->base, self->now, self->hashes, self->count, in_base);
        for (size_t i = 0; i < self->count; i++) {
            *self->answers[i] = in_base[i] == SEEN_OLD ? SEEN_BUSY : SEEN_SKIPPED;
        }
        drop_answered(self);
    }
    if (self->count == 0) {
        return SEEN_OK;
    }
    size_t with_duplicates = self->count;
    drop_duplicates(self);
    mirror->own.first_live = sn_first_live(mirror->root, self->now);
    sn_log_record record = {.kind = SN_RECORD_FORGET,
                            .time = sn_unix_ms(),
                            .width = SN_MAX_WIDTH,
                            .count = self->count};
    seen_status status = log_keys(mirror, self, record);
    for (size_t i = self->count; i < with_duplicates && mirror->own.fate == SN_APPLIED; i++) {
        *self->answers[i] = SEEN_NEW;
    }
    return status;
}

/* Answers some of the batch's items, or else does something that they need first. */
static seen_status take_step(sn_mirror *mirror, batch *self) {
    if (self->changes_when_absent == 0) {
        SN_TRY(load_for(mirror, self));
        if (!sn_is_current(mirror)) {
            return SEEN_OK;
        }
    }
    SN_TRY(sn_stored_now(mirror->set.stored, &self->now));
    if (self->verb == SEEN_VERB_FORGET) {
        return forget(mirror, self);
    }
    SN_TRY(self->changes_when_absent == 0 ? answer_present(mirror, self) : SEEN_OK);
    if (self->verb == SEEN_VERB_ADD) {
        return self->count > 0 ? add_absent(mirror, self) : SEEN_OK;
    }
    for (size_t i = 0; i < self->count; i++) {
        *self->answers[i] = SEEN_NEW;
    }
    return SEEN_OK;
}

static size_t count_answered(const batch *self) {
    size_t answered = 0;
    for (const waiting_call *call = self->calls; call != NULL; call = call->next) {
        answered += call->answered;
    }
    return answered;
}

/* Takes steps until every item of the calls has its answer. */
static seen_status answer_calls(sn_mirror *mirror, void *context) {
    batch *self = context;
    size_t answered = 0;
    for (int idle_steps = 0;; idle_steps++) {
        if (!self->is_synced || !sn_is_current(mirror) || mirror->own.fate == SN_IN_DOUBT) {
            SN_TRY(sn_mirror_sync(mirror, true));
            self->is_synced = true;
        }
        gather(mirror, self);
        if (self->count == 0) {
            return SEEN_OK;
        }
        if (count_answered(self) > answered) {
            answered = count_answered(self);
            idle_steps = 0;
        }
        SN_TRY(sn_log_limit_rounds(mirror, idle_steps));
        SN_TRY(take_step(mirror, self));
    }
}

/* Serves the calls, which all have one verb. The caller holds the mirror. */
static seen_status serve(sn_mirror *mirror, waiting_call *calls) {
    if (mirror->batch == NULL && (mirror->batch = malloc(sizeof *mirror->batch)) == NULL) {
        return sn_out_of_memory();
    }
    batch *self = mirror->batch;
    self->verb = calls->verb;
    self->calls = calls;
    self->is_synced = self->verb != SEEN_VERB_CHECK && sn_steady_ms() < mirror->fresh_until;
    self->add_was_missed = false;
    SN_TRY(sn_retry_at_gaps(mirror, answer_calls, self));
    if (self->verb != SEEN_VERB_CHECK) {
        /* If this fails, the background thread tries again. */
        (void)sn_log_surplus(mirror, false);
        sn_wake_for_checkpoint(mirror);
    }
    return SEEN_OK;
}

/* Removes from the mirror's list its first call, and the others of that verb, and returns them. */
static waiting_call *take_calls(sn_mirror *mirror) {
    waiting_call *taken = mirror->first_call;
    waiting_call *last_taken = taken;
    waiting_call **rest = &mirror->first_call;
    mirror->last_call = NULL;
    for (waiting_call *call = taken->next; call != NULL; call = call->next) {
        if (call->verb == taken->verb) {
            last_taken = last_taken->next = call;
        } else {
            mirror->last_call = *rest = call;
            rest = &call->next;
        }
    }
    *rest = NULL;
    last_taken->next = NULL;
    return taken;
}

/* Holds the mirror, serves the first calls of the list, and tells their threads. The caller has the
 * mirror's mutex, which this gives up meanwhile. */
static void serve_first_calls(sn_mirror *mirror) {
    waiting_call *calls = take_calls(mirror);
    mirror->is_held = true;
    pthread_mutex_unlock(&mirror->mutex);
    seen_status status = serve(mirror, calls);
    for (waiting_call *call = calls; call != NULL && status != SEEN_OK; call = call->next) {
        if (memchr(call->answers, SEEN_SKIPPED, call->count) != NULL ||
            memchr(call->answers, SEEN_UNKNOWN, call->count) != NULL) {
            sn_failure_keep(&call->failure, status);
        }
    }
    pthread_mutex_lock(&mirror->mutex);
    for (waiting_call *call = calls; call != NULL; call = call->next) {
        call->is_done = true;
    }
    mirror->is_held = false;
    pthread_cond_broadcast(&mirror->released);
}

static seen_status wait_for_log(sn_mirror *mirror, waiting_call *call) {
    pthread_mutex_lock(&mirror->mutex);
    *(mirror->last_call != NULL ? &mirror->last_call->next : &mirror->first_call) = call;
    mirror->last_call = call;
    while (!call->is_done) {
        if (mirror->is_held || mirror->waiting_to_hold > 0) {
            pthread_cond_wait(&mirror->released, &mirror->mutex);
        } else {
            serve_first_calls(mirror);
        }
    }
    pthread_mutex_unlock(&mirror->mutex);
    return sn_failure_restore(&call->failure);
}

/* ---- One call ---- */

/* Answers the repeats, if the mirror is fresh. Returns what a call keeps as `changes_when_absent`.
 */
static uint64_t answer_alone(sn_mirror *mirror, seen_verb verb, uint64_t now, const sn_hash *hashes,
                             size_t count, seen_answer *answers) {
    sn_begin_lookup(mirror);
    uint64_t changes_when_absent = 0;
    if (sn_steady_ms() < mirror->fresh_until) {
        bool is_loaded = true;
        for (size_t at = 0; at < count; at += SN_RECORD_KEYS) {
            is_loaded &= find_items(mirror, verb, now, hashes + at,
                                    sn_min(count - at, SN_RECORD_KEYS), answers + at);
        }
        changes_when_absent = is_loaded && mirror->contents->owed_count == 0 ? mirror->changes : 0;
    }
    sn_end_lookup(mirror);
    return changes_when_absent;
}

static seen_status answer_hashes(sn_mirror *mirror, seen_verb verb, const sn_hash *hashes,
                                 size_t count, seen_answer *answers) {
    waiting_call call; /* its message is large, and need not be zeroed */
    call.changes_when_absent = 0;
    if (verb != SEEN_VERB_FORGET) {
        uint64_t now;
        SN_TRY(sn_stored_now(mirror->set.stored, &now));
        call.changes_when_absent = answer_alone(mirror, verb, now, hashes, count, answers);
    }
    if (memchr(answers, SEEN_SKIPPED, count) == NULL) {
        return SEEN_OK;
    }
    SN_TRY(mirror->upkeep.is_started ? SEEN_OK : sn_upkeep_start(mirror));
    call.verb = verb;
    call.hashes = hashes;
    call.count = count;
    call.answers = answers;
    call.answered = 0;
    call.is_done = false;
    call.failure.status = SEEN_OK;
    call.next = NULL;
    return wait_for_log(mirror, &call);
}

/* These two are each an sn_lookup_fn. */
static seen_status check_or_add(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                                seen_answer *answers) {
    return answer_hashes(sn_mirror_of(set), add ? SEEN_VERB_ADD : SEEN_VERB_CHECK, hashes, count,
                         answers);
}

static seen_status forget_hashes(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                                 seen_answer *answers) {
    (void)add;
    return answer_hashes(sn_mirror_of(set), SEEN_VERB_FORGET, hashes, count, answers);
}

seen_status sn_mirror_answer(sn_set *set, const sn_request *request, const seen_item *items,
                             size_t count, seen_answer *answers) {
    if (request->verb != SEEN_VERB_FORGET || count == 0) {
        return sn_stored_answer(set, check_or_add, BATCH_LIMIT, request, items, count, answers);
    }
    seen_status status =
        sn_stored_answer(set, forget_hashes, BATCH_LIMIT, request, items, count, answers);
    sn_outlast_staleness();
    if (status == SEEN_OK && memchr(answers, SEEN_BUSY, count) != NULL) {
        return sn_fail(
            SEEN_ERR_UNSUPPORTED,
            "an item cannot be forgotten if it is in the Bloom layers that %s has from a "
            "copy, a merge or release 1.1, whose bits belong to many items",
            set->location->display);
    }
    return status;
}
