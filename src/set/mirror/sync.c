#include "set/mirror/sync.h"

#include "client/epoch.h"
#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/refill.h"
#include "set/mirror/replay.h"
#include "util/error.h"

enum {
    MAX_ROUNDS = 64 /* each meets a gap, or more to load */
};

seen_status sn_mirror_enter(sn_mirror *mirror) {
    const sn_location *location = mirror->store.location;
    return sn_latch_take(&mirror->latch, location->place->timeout_ms)
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNAVAILABLE,
                         "timed out waiting for another thread to read the log of %s",
                         location->display);
}

seen_status sn_mirror_leave(sn_mirror *mirror, seen_status status) {
    sn_latch_give(&mirror->latch);
    return status;
}

static bool has_retired_layer(const sn_mirror *mirror) {
    const sn_bits *bits = mirror->bits;
    return bits != NULL && bits->count > 0 &&
           bits->layers[0].layer.number < mirror->cursor.marks.at[SN_RETIRED];
}

/* A rollback can undo a clear or a fold, and leave the end of the log as it was. The mirror may
 * then lack a layer, or segments that it took to be in the checkpoint. */
static bool marks_went_back(const sn_mirror *mirror) {
    const uint64_t *at = mirror->cursor.marks.at;
    return at[SN_RETIRED] < mirror->retired || at[SN_LOG_START] < mirror->start;
}

static bool is_current(const sn_mirror *mirror) {
    return mirror->cursor.gap == SN_NO_GAP && !mirror->wanting && !mirror->must_restore &&
           !has_retired_layer(mirror) && !marks_went_back(mirror);
}

void sn_mirror_note_position(sn_mirror *mirror, seen_status status) {
    const sn_cursor *cursor = &mirror->cursor;
    if (cursor->unsettled) {
        mirror->settles = false;
    }
    bool fresh = status == SEEN_OK && mirror->bits != NULL && is_current(mirror);
    sn_mirror_set_fresh(mirror, fresh ? cursor->marks_asked_at + SN_STALENESS_MS : 0);
}

static sn_attempts begin_rounds(const sn_mirror *mirror) {
    return sn_attempts_begin(mirror->store.location->place->client, MAX_ROUNDS);
}

static seen_status keeps_changing(const sn_mirror *mirror) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s changes faster than it can be loaded",
                   mirror->store.location->display);
}

/* With no bits, the cursor needs only the last segment. */
static seen_status append_at_end(sn_mirror *mirror, const sn_entry *entry) {
    sn_cursor *cursor = &mirror->cursor;
    sn_attempts rounds = begin_rounds(mirror);
    do {
        if (cursor->gap != SN_NO_GAP || cursor->segment + 2 < cursor->marks.at[SN_LOG_MADE]) {
            SN_TRY(sn_cursor_place(cursor, false));
        }
        SN_TRY(sn_cursor_follow(cursor, entry));
        if (cursor->gap == SN_NO_GAP) {
            return SEEN_OK;
        }
    } while (sn_attempt_again(&rounds));
    return keeps_changing(mirror);
}

/* The bits are set aside meanwhile, as the log may be at an older layer than theirs. Word then
 * goes to all to load again. */
static seen_status put_back(sn_mirror *mirror, sn_bits *bits) {
    sn_store *remote = mirror->remote;
    sn_marks marks = mirror->cursor.marks;
    SN_TRY(append_at_end(mirror, NULL));
    SN_TRY(remote->ops->log->note_folded(remote, NULL, 0, NULL));
    SN_TRY(sn_refill(remote, bits->filter, marks.at[SN_CLEARED]));
    SN_TRY(remote->ops->read_marks(remote, &marks));
    SN_TRY(append_at_end(mirror,
                         &(sn_entry){.kind = SN_ENTRY_SWITCH, .layer = marks.at[SN_MADE] - 1}));
    return append_at_end(mirror, &(sn_entry){.kind = SN_ENTRY_RELOAD, .shard = SN_ALL_SHARDS});
}

static seen_status restore(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    sn_bits *bits = mirror->bits;
    SN_TRY(mirror->remote->ops->read_marks(mirror->remote, &cursor->marks));
    /* A repair forgets on purpose too, but only a clear must not be undone. */
    bool on_purpose = cursor->marks.at[SN_CLEARED] > mirror->cleared;
    bool cleared = mirror->log_went_back && cursor->marks.at[SN_CLEARED] > mirror->log_cleared;
    mirror->bits = NULL;
    seen_status status = SEEN_OK;
    if (cursor->writable && !cleared && bits->count > 0) {
        cursor->gap = SN_UNPLACED;
        status = put_back(mirror, bits);
    }
    cursor->gap = SN_UNPLACED;
    if (status != SEEN_OK) {
        mirror->bits = bits;
        return status;
    }
    sn_bits_free(bits);
    mirror->rollbacks += !on_purpose || mirror->log_went_back;
    mirror->must_restore = mirror->log_went_back = mirror->whole = false;
    return SEEN_OK;
}

static seen_status start_loading(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    /* With no layer left it cannot notice a rollback, after which numbers are used again. */
    bool anew = mirror->bits == NULL || mirror->bits->count == 0;
    if (anew) {
        sn_bits_free(mirror->bits);
        mirror->bits = NULL;
        mirror->whole = false;
        mirror->retired = mirror->start = 0;
        cursor->gap = SN_UNPLACED;
        SN_TRY(sn_bits_new(&mirror->root, mirror->store.location->display, &mirror->bits));
    }
    sn_want_all(mirror);
    SN_TRY(sn_cursor_place(cursor, true));
    mirror->start = cursor->segment;
    mirror->cleared = cursor->marks.at[SN_CLEARED];
    mirror->log_cleared = anew ? mirror->cleared : mirror->log_cleared;
    return SEEN_OK;
}

static seen_status restore_if_due(sn_mirror *mirror) {
    const sn_cursor *cursor = &mirror->cursor;
    mirror->log_went_back |= cursor->gap == SN_ROLLED_BACK || marks_went_back(mirror);
    SN_TRY(cursor->gap == SN_BEHIND && cursor->moved ? sn_find_own_bits(mirror) : SEEN_OK);
    mirror->must_restore |= mirror->log_went_back;
    return mirror->must_restore ? restore(mirror) : SEEN_OK;
}

static seen_status sync_round(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    SN_TRY(mirror->bits != NULL ? restore_if_due(mirror) : SEEN_OK);
    SN_TRY(mirror->bits == NULL || cursor->gap != SN_NO_GAP ? start_loading(mirror) : SEEN_OK);
    SN_TRY(sn_cursor_follow(cursor, NULL));
    if (cursor->gap != SN_NO_GAP || marks_went_back(mirror)) {
        return SEEN_OK;
    }
    if (has_retired_layer(mirror)) {
        mirror->changes++;
        if (cursor->marks.at[SN_CLEARED] > mirror->cleared) {
            mirror->late.count = 0;
        }
        mirror->retired = sn_max(mirror->retired, cursor->marks.at[SN_RETIRED]);
        SN_TRY(sn_bits_retire(mirror->bits, mirror->retired));
    }
    mirror->log_cleared = cursor->marks.at[SN_CLEARED];
    return mirror->wanting ? sn_load_wanted(mirror) : sn_audit(mirror);
}

/* A load is followed by another round, as its shards may hold items from further on in the log. */
static seen_status sync_bits(sn_mirror *mirror) {
    int losses = 0;
    sn_attempts rounds = begin_rounds(mirror);
    for (int round = 0; round == 0 || sn_attempt_again(&rounds); round++) {
        uint64_t changes = mirror->changes;
        bool was_current = mirror->bits != NULL && is_current(mirror);
        seen_status status = sync_round(mirror);
        /* What seems lost may have been rolled back, which the next round finds in the log. */
        if (status == SEEN_ERR_LOST && losses++ < 2) {
            continue;
        }
        SN_TRY(status);
        if (is_current(mirror) && (was_current || round > 1 || changes == mirror->changes)) {
            return SEEN_OK;
        }
    }
    return keeps_changing(mirror);
}

seen_status sn_mirror_sync(sn_mirror *mirror, bool load) {
    sn_mirror_set_fresh(mirror, 0);
    seen_status status =
        load || mirror->bits != NULL ? sync_bits(mirror) : append_at_end(mirror, NULL);
    sn_mirror_note_position(mirror, status);
    return status;
}

seen_status sn_mirror_announce(sn_mirror *mirror, sn_entry entry) {
    if (mirror->bits == NULL) {
        return append_at_end(mirror, &entry);
    }
    for (int round = 0; round < MAX_ROUNDS; round++) {
        sn_mirror_set_fresh(mirror, 0);
        SN_TRY(sn_cursor_follow(&mirror->cursor, &entry));
        bool ended = mirror->cursor.met || mirror->cursor.gap == SN_NO_GAP;
        uint64_t rollbacks = mirror->rollbacks;
        SN_TRY(sn_mirror_sync(mirror, true));
        if (ended || mirror->rollbacks != rollbacks) { /* the layer may have another number now */
            return SEEN_OK;
        }
    }
    return keeps_changing(mirror);
}
