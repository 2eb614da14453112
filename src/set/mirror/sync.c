/* Brings a mirror up to date. A sync runs in rounds, until one leaves nothing to do. Each round has
 * four steps:
 *
 *   1. If Redis has lost something that the mirror has, *restore* it, and discard the bits.
 *   2. If there are no bits, or the cursor has met a gap, go to the start of the log.
 *   3. Read the log to its end, and free the layers that have been retired.
 *   4. Load the shards that need it, or else audit the checkpoint if that is due. */
#include "set/mirror/sync.h"

#include "client/epoch.h"
#include "core/bytes.h"
#include "set/mirror/load.h"
#include "set/mirror/refill.h"
#include "set/mirror/replay.h"
#include "util/error.h"

enum {
    MAX_ROUNDS = 64 /* a round is repeated only if it met a gap, or more to load */
};

seen_status sn_mirror_lock(sn_mirror *mirror) {
    const sn_location *location = mirror->store.location;
    return sn_latch_take(&mirror->latch, location->place->timeout_ms)
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNAVAILABLE,
                         "timed out waiting for another thread to read the log of %s",
                         location->display);
}

seen_status sn_mirror_unlock(sn_mirror *mirror, seen_status status) {
    sn_latch_give(&mirror->latch);
    return status;
}

/* Whether the bits still have a layer that the marks say is retired. */
static bool has_retired_layer(const sn_mirror *mirror) {
    const sn_bits *bits = mirror->bits;
    return bits != NULL && bits->count > 0 &&
           bits->layers[0].layer.number < mirror->cursor.marks.at[SN_RETIRED];
}

/* Whether a mark has fallen. A rollback can undo a clear or some checkpointing, and yet leave the
 * end of the log as it was, so that the cursor notices nothing. The mirror may then lack a layer,
 * or the items of segments that it assumed were in the checkpoint. */
static bool marks_rolled_back(const sn_mirror *mirror) {
    const uint64_t *at = mirror->cursor.marks.at;
    return at[SN_RETIRED] < mirror->retired_mark || at[SN_LOG_START] < mirror->log_start_mark;
}

/* Whether a sync would have nothing to do, by what the cursor has read so far. */
static bool is_current(const sn_mirror *mirror) {
    return mirror->cursor.gap == SN_NO_GAP && !mirror->needs_load && !mirror->must_restore &&
           !has_retired_layer(mirror) && !marks_rolled_back(mirror);
}

void sn_mirror_update_freshness(sn_mirror *mirror, seen_status status) {
    const sn_cursor *cursor = &mirror->cursor;
    if (cursor->outcome_lost) {
        mirror->settles = false;
    }
    bool fresh = status == SEEN_OK && mirror->bits != NULL && is_current(mirror);
    sn_mirror_set_fresh_until(mirror, fresh ? cursor->marks_asked_at + SN_STALENESS_MS : 0);
}

static sn_attempts begin_rounds(const sn_mirror *mirror) {
    return sn_attempts_begin(mirror->store.location->place->client, MAX_ROUNDS);
}

static seen_status keeps_changing(const sn_mirror *mirror) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s changes faster than it can be loaded",
                   mirror->store.location->display);
}

/* For a mirror with no bits: appends the record, unless it is NULL, and reads to the end of the
 * log. Only the log's state is needed, which each header has, so a cursor that is far behind jumps
 * to the last segment. */
static seen_status append_at_end(sn_mirror *mirror, const sn_log_record *record) {
    sn_cursor *cursor = &mirror->cursor;
    sn_attempts rounds = begin_rounds(mirror);
    do {
        if (cursor->gap != SN_NO_GAP || cursor->segment + 2 < cursor->marks.at[SN_LOG_MADE]) {
            SN_TRY(sn_cursor_seek(cursor, false));
        }
        SN_TRY(sn_cursor_follow(cursor, record));
        if (cursor->gap == SN_NO_GAP) {
            return SEEN_OK;
        }
    } while (sn_attempt_again(&rounds));
    return keeps_changing(mirror);
}

/* Merges `bits` into the checkpoint, switches the log to the chain's last layer, and tells all
 * mirrors to load again. The progress of checkpointing is reset first, since it may count segments
 * that were lost. `mirror->bits` must be NULL meanwhile, because the log may be at an older layer
 * than `bits` are. */
static seen_status put_back(sn_mirror *mirror, sn_bits *bits) {
    sn_store *remote = mirror->remote;
    sn_marks marks = mirror->cursor.marks;
    SN_TRY(append_at_end(mirror, NULL));
    SN_TRY(remote->ops->log->save_progress(remote, NULL, 0, NULL));
    SN_TRY(sn_refill(remote, bits->filter, marks.at[SN_CLEARED]));
    SN_TRY(remote->ops->read_marks(remote, &marks));
    SN_TRY(append_at_end(
        mirror, &(sn_log_record){.kind = SN_RECORD_SWITCH, .layer = marks.at[SN_MADE] - 1}));
    return append_at_end(mirror,
                         &(sn_log_record){.kind = SN_RECORD_RELOAD, .shard = SN_ALL_SHARDS});
}

/* Deals with a loss in Redis. It puts the mirror's bits back, unless the handle is read-only or
 * that would undo a clear. Then it frees the bits, so that they are loaded anew. The loss counts as
 * a rollback, unless only shards lost items and a clear or a repair explains that. */
static seen_status restore(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    sn_bits *bits = mirror->bits;
    SN_TRY(mirror->remote->ops->read_marks(mirror->remote, &cursor->marks));
    /* Both a clear and a repair raise SN_CLEARED, but the items that a repair forgot may be put
     * back. */
    bool on_purpose = cursor->marks.at[SN_CLEARED] > mirror->cleared_at_audit;
    bool cleared =
        mirror->log_rolled_back && cursor->marks.at[SN_CLEARED] > mirror->cleared_at_log_read;
    mirror->bits = NULL;
    seen_status status = SEEN_OK;
    if (cursor->writable && !cleared && bits->count > 0) {
        cursor->gap = SN_NO_POSITION;
        status = put_back(mirror, bits);
    }
    cursor->gap = SN_NO_POSITION;
    if (status != SEEN_OK) {
        mirror->bits = bits;
        return status;
    }
    sn_bits_free(bits);
    mirror->rollbacks += !on_purpose || mirror->log_rolled_back;
    mirror->must_restore = mirror->log_rolled_back = mirror->fully_loaded = false;
    return SEEN_OK;
}

/* Moves the cursor to the start of the log, and marks every layer for loading. Any bits that the
 * mirror has are kept. */
static seen_status start_loading(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    /* Bits with no layers cannot show a rollback, after which layer numbers are used again. So they
     * are replaced, and the marks that they went by are forgotten. */
    bool anew = mirror->bits == NULL || mirror->bits->count == 0;
    if (anew) {
        sn_bits_free(mirror->bits);
        mirror->bits = NULL;
        mirror->fully_loaded = false;
        mirror->retired_mark = mirror->log_start_mark = 0;
        cursor->gap = SN_NO_POSITION;
        SN_TRY(sn_bits_new(&mirror->root, mirror->store.location->display, &mirror->bits));
    }
    sn_mark_all_for_load(mirror);
    SN_TRY(sn_cursor_seek(cursor, true));
    mirror->log_start_mark = cursor->segment;
    mirror->cleared_at_audit = cursor->marks.at[SN_CLEARED];
    mirror->cleared_at_log_read = anew ? mirror->cleared_at_audit : mirror->cleared_at_log_read;
    return SEEN_OK;
}

/* Restores Redis if there is a sign that it has lost data. A cursor that is behind, on a server
 * that may have changed, has no tag to look for. In that case the bits are compared with the
 * checkpoint. */
static seen_status restore_if_due(sn_mirror *mirror) {
    const sn_cursor *cursor = &mirror->cursor;
    mirror->log_rolled_back |= cursor->gap == SN_ROLLED_BACK || marks_rolled_back(mirror);
    SN_TRY(cursor->gap == SN_BEHIND && cursor->server_changed ? sn_verify_checkpoint(mirror)
                                                              : SEEN_OK);
    mirror->must_restore |= mirror->log_rolled_back;
    return mirror->must_restore ? restore(mirror) : SEEN_OK;
}

/* One round of the four steps at the top of this file. */
static seen_status sync_round(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    SN_TRY(mirror->bits != NULL ? restore_if_due(mirror) : SEEN_OK);
    SN_TRY(mirror->bits == NULL || cursor->gap != SN_NO_GAP ? start_loading(mirror) : SEEN_OK);
    SN_TRY(sn_cursor_follow(cursor, NULL));
    if (cursor->gap != SN_NO_GAP || marks_rolled_back(mirror)) {
        return SEEN_OK;
    }
    if (has_retired_layer(mirror)) {
        mirror->changes++;
        if (cursor->marks.at[SN_CLEARED] > mirror->cleared_at_audit) {
            mirror->unreported.count = 0;
        }
        mirror->retired_mark = sn_max(mirror->retired_mark, cursor->marks.at[SN_RETIRED]);
        SN_TRY(sn_bits_retire(mirror->bits, mirror->retired_mark));
    }
    mirror->cleared_at_log_read = cursor->marks.at[SN_CLEARED];
    return mirror->needs_load ? sn_load_marked_shards(mirror) : sn_audit(mirror);
}

/* Runs rounds until the mirror is current. A load is followed by another round, because its shards
 * may have items from further on in the log. */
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
    sn_mirror_set_fresh_until(mirror, 0);
    seen_status status =
        load || mirror->bits != NULL ? sync_bits(mirror) : append_at_end(mirror, NULL);
    sn_mirror_update_freshness(mirror, status);
    return status;
}

seen_status sn_mirror_announce(sn_mirror *mirror, sn_log_record record) {
    if (mirror->bits == NULL) {
        return append_at_end(mirror, &record);
    }
    for (int round = 0; round < MAX_ROUNDS; round++) {
        sn_mirror_set_fresh_until(mirror, 0);
        SN_TRY(sn_cursor_follow(&mirror->cursor, &record));
        bool ended = mirror->cursor.read_back || mirror->cursor.gap == SN_NO_GAP;
        uint64_t rollbacks = mirror->rollbacks;
        SN_TRY(sn_mirror_sync(mirror, true));
        /* After a rollback the record is not sent again, since its layer may have another number
         * now. */
        if (ended || mirror->rollbacks != rollbacks) {
            return SEEN_OK;
        }
    }
    return keeps_changing(mirror);
}
