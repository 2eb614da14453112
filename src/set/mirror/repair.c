/* Checks that the whole log can be read, and repairs it if not. A repair checkpoints every record
 * that is still readable, and then deletes the old segments, so that the log starts after the
 * damage. The items of lost records are forgotten. */
#include "set/mirror/repair.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/load.h"
#include "set/mirror/sync.h"
#include "util/error.h"

static bool is_loss(seen_status status) {
    return status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT;
}

/* Reads the whole log, and starts again after any gap. With `skip`, it goes on past each lost or
 * damaged segment, and counts those segments in `*skipped`. */
static seen_status read_log(sn_mirror *mirror, bool skip, uint64_t *skipped) {
    sn_cursor *cursor = &mirror->cursor;
    /* A read that starts again meets the same damage, which must not be counted twice. */
    uint64_t furthest = 0;
    cursor->gap = SN_NO_POSITION;
    for (uint64_t tries = 0; tries < (uint64_t)64 * SN_SECTORS; tries++) {
        SN_TRY(cursor->gap != SN_NO_GAP ? sn_cursor_seek(cursor, true) : SEEN_OK);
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

/* Repairs the log. It first raises SN_CLEARED, which tells other workers that items were forgotten
 * on purpose. It loads the checkpoint too before it writes: ORing in the bits would not need that,
 * but the counts that it writes must include the checkpoint's items. */
static seen_status salvage(sn_mirror *mirror, uint64_t *skipped) {
    sn_store *remote = mirror->remote;
    SN_TRY(
        remote->ops->raise_mark(remote, SN_CLEARED, (mirror->cursor.marks.at[SN_CLEARED] | 1) + 1));
    SN_TRY(sn_bits_new(&mirror->root, remote->location->display, &mirror->bits));
    SN_TRY(read_log(mirror, true, skipped));
    SN_TRY(sn_load_marked_shards(mirror));
    for (size_t i = 0; i < mirror->bits->count; i++) {
        mirror->bits->layers[i].end_segment = UINT64_MAX;
    }
    return sn_checkpoint_all(mirror);
}

/* Reads the log, repairs it if that is needed and asked for, and reports the result. */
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
                  skipped, skipped * mirror->cursor.segment_size / 16);
    }
    return SEEN_OK;
}

/* The work is done in a temporary mirror, so that the handle's mirror keeps its bits and its
 * position in the log. */
seen_status sn_examine_log(sn_store *store, bool repair, const sn_reporter *reporter) {
    sn_mirror *mirror = sn_mirror_of(store);
    SN_TRY(sn_mirror_lock(mirror));
    sn_mirror *temporary = calloc(1, sizeof *temporary);
    if (temporary == NULL) {
        return sn_mirror_unlock(mirror, sn_out_of_memory());
    }
    /* The fields are set one by one, since a compound literal would put a whole mirror on the
     * stack. */
    temporary->store.location = store->location;
    temporary->remote = mirror->remote;
    temporary->root = mirror->root;
    temporary->first_layer_size = sn_mirror_size(mirror);
    temporary->lookup_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    temporary->cursor = mirror->cursor;
    seen_status status = examine(temporary, repair, reporter);
    mirror->cursor.last_tag = temporary->cursor.last_tag;
    /* If the server changed meanwhile, the store told only the temporary cursor. */
    mirror->cursor.server_changed = true;
    sn_mirror_set_fresh_until(mirror, 0);
    sn_bits_free(temporary->bits);
    free(temporary);
    return sn_mirror_unlock(mirror, status);
}
