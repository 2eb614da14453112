#include "set/mirror/repair.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/fold.h"
#include "set/mirror/sync.h"
#include "util/error.h"

static bool is_loss(seen_status status) {
    return status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT;
}

/* Reads the whole log. With `skip` it counts the segments that it had to give up. */
static seen_status read_log(sn_mirror *mirror, bool skip, uint64_t *skipped) {
    sn_cursor *cursor = &mirror->cursor;
    uint64_t furthest = 0; /* after a new connection it starts again, and meets the same ones */
    cursor->gap = SN_UNPLACED;
    for (uint64_t tries = 0; tries < (uint64_t)64 * SN_SECTORS; tries++) {
        SN_TRY(cursor->gap != SN_NO_GAP ? sn_cursor_place(cursor, true) : SEEN_OK);
        seen_status status = sn_cursor_follow(cursor, NULL);
        if (skip && is_loss(status)) {
            SN_TRY(cursor->store->ops->read_marks(cursor->store, &cursor->marks));
            SN_TRY(sn_cursor_skip(cursor));
            *skipped += cursor->segment > furthest;
            furthest = sn_max(furthest, cursor->segment);
        } else if (status != SEEN_OK || cursor->gap == SN_NO_GAP) {
            return status;
        }
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the log of %s keeps changing",
                   mirror->store.location->display);
}

/* A fold only ORs the log's items in, but its counts must take in the checkpoint's too. */
static seen_status salvage(sn_mirror *mirror, uint64_t *skipped) {
    sn_store *remote = mirror->remote;
    SN_TRY(
        remote->ops->raise_mark(remote, SN_CLEARED, (mirror->cursor.marks.at[SN_CLEARED] | 1) + 1));
    SN_TRY(sn_bits_new(&mirror->root, remote->location->display, &mirror->bits));
    SN_TRY(read_log(mirror, true, skipped));
    SN_TRY(sn_load_wanted(mirror));
    for (size_t i = 0; i < mirror->bits->count; i++) {
        mirror->bits->layers[i].open_until = UINT64_MAX;
    }
    return sn_fold_all(mirror);
}

static seen_status examine(sn_mirror *mirror, bool repair, const sn_reporter *reporter) {
    uint64_t skipped = 0;
    seen_status status = read_log(mirror, false, &skipped);
    if (status == SEEN_OK) {
        sn_report(reporter, SEEN_FINE, "log", "its log is sound");
    } else if (is_loss(status) && !repair) {
        sn_report(reporter, SEEN_BROKEN, "log",
                  "a segment of its log is lost or damaged: restore a backup or a worker's saved "
                  "mirror, or let `seen doctor --repair` go on without it");
    } else {
        SN_TRY(is_loss(status) ? salvage(mirror, &skipped) : status);
        sn_report(reporter, SEEN_RISK, "repair",
                  "gave up %" PRIu64 " of the log's segments: up to about %" PRIu64
                  " items were forgotten, and are new again",
                  skipped, skipped * mirror->cursor.size / 16);
    }
    return SEEN_OK;
}

/* In a mirror of its own, so that the handle's keeps its place. */
seen_status sn_examine_log(sn_store *store, bool repair, const sn_reporter *reporter) {
    sn_mirror *mirror = sn_mirror_of(store);
    SN_TRY(sn_mirror_enter(mirror));
    sn_mirror *aside = calloc(1, sizeof *aside);
    if (aside == NULL) {
        return sn_mirror_leave(mirror, sn_out_of_memory());
    }
    /* Field by field, as a literal of the whole would be built on the stack. */
    aside->store.location = store->location;
    aside->remote = mirror->remote;
    aside->root = mirror->root;
    aside->first_size = sn_mirror_size(mirror);
    aside->lookup_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    aside->cursor = mirror->cursor;
    seen_status status = examine(aside, repair, reporter);
    mirror->cursor.last_tag = aside->cursor.last_tag;
    /* The server may have changed, which only these trips were told. */
    mirror->cursor.moved = true;
    sn_mirror_set_fresh(mirror, 0);
    sn_bits_free(aside->bits);
    free(aside);
    return sn_mirror_leave(mirror, status);
}
