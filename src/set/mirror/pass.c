/* A pass over a mirror. A fresh mirror answers "seen" for the items that its bits have, with no
 * I/O. "New" always needs the log: a check reads the log to its end and looks again, and an add
 * appends the absent items as a record, and learns which of them it won as it reads that record
 * back. */
#include "set/mirror/pass.h"

#include "core/bytes.h"
#include "core/hash.h"
#include "core/schedule.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/sync.h"
#include "set/mirror/unreported.h"
#include "util/error.h"
#include "util/system.h"

enum {
    MAX_ROUNDS = 256 /* a round answers nothing only if other writers have made progress */
};

/* The items of a pass that have no answer yet. */
typedef struct pending {
    size_t count;
    uint16_t indexes[SN_RECORD_ITEMS]; /* each item's index in the pass */
    sn_hash hashes[SN_RECORD_ITEMS];
    uint64_t changes; /* `mirror->changes` when the items were found absent, or UINT64_MAX */
} pending;

/* Fills `open` with the items of the pass that are SEEN_SKIPPED. */
static void collect_unanswered(pending *open, const sn_pass *pass) {
    size_t kept = 0;
    for (size_t i = 0; i < pass->count; i++) {
        open->indexes[kept] = (uint16_t)i;
        open->hashes[kept] = pass->hashes[i];
        kept += pass->answers[i] == SEEN_SKIPPED;
    }
    open->count = kept;
}

/* Answers SEEN_OLD for the open items that the bits have, and removes them from `open`. */
static seen_status answer_present(sn_mirror *mirror, const sn_pass *pass, pending *open) {
    seen_answer found[SN_RECORD_ITEMS];
    open->changes = mirror->changes;
    SN_TRY(sn_bits_check(mirror->bits, pass->layers, pass->layer_count, open->hashes, open->count,
                         found));
    size_t kept = 0;
    for (size_t i = 0; i < open->count; i++) {
        bool absent = found[i] == SEEN_NEW;
        pass->answers[open->indexes[i]] = absent ? SEEN_SKIPPED : SEEN_OLD;
        open->indexes[kept] = open->indexes[i];
        open->hashes[kept] = open->hashes[i];
        kept += absent;
    }
    open->count = kept;
    return SEEN_OK;
}

_Static_assert((int)SN_RECORD_ITEMS <= (int)SN_MAX_DUPLICATES_BATCH, "see drop_duplicates");

/* Keeps only the first of equal items in `open`. The others stay unanswered until the next round,
 * which finds them present. */
static void drop_duplicates(pending *open) {
    uint16_t firsts[SN_RECORD_ITEMS];
    (void)sn_find_duplicates(open->hashes, open->count, firsts);
    size_t kept = 0;
    for (size_t i = 0; i < open->count; i++) {
        open->indexes[kept] = open->indexes[i];
        open->hashes[kept] = open->hashes[i];
        kept += firsts[i] == i;
    }
    open->count = kept;
}

/* Appends the open items as one record, or as many of them as the last layer has room for, and
 * answers them from what the record won. If the record is left in doubt, its items are SEEN_UNKNOWN
 * and this fails. Afterwards `open` has the items that are still unanswered. */
static seen_status append_items(sn_mirror *mirror, sn_pass *pass, pending *open) {
    sn_cursor *cursor = &mirror->cursor;
    const sn_layer *last = &sn_bits_find(mirror->bits, cursor->state.layer)->layer;
    uint64_t limit = pass->has_shard_quotas ? sn_items_when_full(&mirror->root, last) : pass->limit;
    pass->full = mirror->last_layer_items >= limit;
    if (pass->full) {
        return SEEN_OK;
    }
    drop_duplicates(open);
    sn_log_record record = {.kind = SN_RECORD_ADD,
                            .layer = last->number,
                            .surplus = cursor->state.logged - mirror->last_layer_items,
                            .limit = limit,
                            .count =
                                (uint32_t)sn_min(open->count, limit - mirror->last_layer_items),
                            .hashes = open->hashes};
    uint32_t shards = last->geometry.shards;
    seen_status status = sn_cursor_follow(cursor, &record);
    sn_mirror_update_freshness(mirror, status);
    for (size_t i = 0; i < record.count && (cursor->read_back || cursor->in_doubt); i++) {
        pass->answers[open->indexes[i]] =
            cursor->read_back ? mirror->append_answers[i] : SEEN_UNKNOWN;
    }
    pass->counted_shards = shards;
    pass->counted_items = mirror->last_layer_items;
    collect_unanswered(open, pass);
    open->changes = UINT64_MAX;
    return status == SEEN_OK && cursor->in_doubt
               ? sn_fail(SEEN_ERR_UNAVAILABLE, "the log of %s no longer says what an add won",
                         mirror->store.location->display)
               : status;
}

/* Whether layer `last`, the last that the caller knows, is older than the log's layer, is retired,
 * or does not exist according to the marks. */
static bool is_outdated(const sn_cursor *cursor, uint64_t last) {
    return last < cursor->state.layer || last < cursor->marks.at[SN_RETIRED] ||
           last >= cursor->marks.at[SN_MADE];
}

/* Compares the caller's last layer with the log's layer, and sets `pass->stale` if the caller must
 * read the chain again. After a rollback the mirror may be the one that is wrong, so it syncs
 * first. If an add brings a newer layer than the log's, this switches the log to that layer. */
static seen_status compare_last_layer(sn_mirror *mirror, sn_pass *pass) {
    sn_cursor *cursor = &mirror->cursor;
    uint64_t last = pass->layers[pass->layer_count - 1].number;
    if (is_outdated(cursor, last)) {
        cursor->marks_asked_at = 0;
        SN_TRY(sn_mirror_sync(mirror, true));
    }
    if (pass->add && last > cursor->state.layer) {
        SN_TRY(
            sn_mirror_announce(mirror, (sn_log_record){.kind = SN_RECORD_SWITCH, .layer = last}));
    }
    pass->stale = is_outdated(cursor, last) || (pass->add && last != cursor->state.layer);
    return SEEN_OK;
}

/* Whether the mirror may answer without reading the log. */
static bool is_fresh(sn_mirror *mirror) {
    return sn_steady_ms() < mirror->fresh_until;
}

/* Syncs the mirror, and then answers the open items from the bits. */
static seen_status check_items(sn_mirror *mirror, sn_pass *pass, pending *open) {
    SN_TRY(sn_mirror_sync(mirror, true));
    SN_TRY(compare_last_layer(mirror, pass));
    SN_TRY(open->changes != mirror->changes ? answer_present(mirror, pass, open) : SEEN_OK);
    for (size_t i = 0; i < open->count; i++) {
        pass->answers[open->indexes[i]] = SEEN_NEW;
    }
    return SEEN_OK;
}

/* The log's count of items includes the losers of a race until the next add corrects it, and there
 * may be no next add. So if that count is over 0.1% too high, this appends an add with no items,
 * which only corrects the count. */
static void correct_count(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    const sn_log_state *state = &cursor->state;
    if (is_fresh(mirror) && state->items[state->layer % SN_MAX_LAYERS] >
                                mirror->last_layer_items + mirror->last_layer_items / 1024) {
        sn_log_record record = {.kind = SN_RECORD_ADD,
                                .layer = state->layer,
                                .surplus = state->logged - mirror->last_layer_items};
        sn_mirror_update_freshness(mirror, sn_cursor_follow(cursor, &record));
    }
}

/* Adds the open items in rounds of one record each, until all are answered, the layer is full or
 * the caller's layers are stale. If a record has closed a segment, this then takes a turn at
 * checkpointing. */
static seen_status add_items(sn_mirror *mirror, sn_pass *pass, pending *open) {
    for (int round = 0; open->count > 0 && !pass->full; round++) {
        if (round == MAX_ROUNDS) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "other writers keep taking the room in %s",
                           mirror->store.location->display);
        }
        bool due = !is_fresh(mirror) || sn_steady_ms() >= mirror->next_audit_at;
        SN_TRY(due ? sn_mirror_sync(mirror, true) : SEEN_OK);
        SN_TRY(compare_last_layer(mirror, pass));
        if (pass->stale) {
            break;
        }
        SN_TRY(open->changes != mirror->changes ? answer_present(mirror, pass, open) : SEEN_OK);
        SN_TRY(open->count > 0 ? append_items(mirror, pass, open) : SEEN_OK);
    }
    correct_count(mirror);
    if (mirror->cursor.closed_length == 0) {
        return SEEN_OK;
    }
    /* If a server is down, the add still succeeds, and a later turn covers these sectors. */
    seen_status status = sn_checkpoint_if_due(mirror);
    sn_mirror_update_freshness(mirror, status);
    return status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status;
}

/* The mirror is locked only if some item is left after the lookup in the bits, or if an add may
 * meet an unreported win. */
seen_status sn_mirror_pass(sn_store *store, sn_pass *pass) {
    sn_mirror *mirror = sn_mirror_of(store);
    pending open; /* not zeroed, as it is large */
    open.changes = UINT64_MAX;
    collect_unanswered(&open, pass);
    pthread_mutex_lock(&mirror->lookup_mutex);
    seen_status status = is_fresh(mirror) ? answer_present(mirror, pass, &open) : SEEN_OK;
    pthread_mutex_unlock(&mirror->lookup_mutex);
    if (status != SEEN_OK || (open.count == 0 && (!pass->add || mirror->unreported.count == 0))) {
        return status;
    }
    status = sn_mirror_lock(mirror);
    if (status != SEEN_OK) {
        /* an item that was answered SEEN_OLD may be such a win */
        if (mirror->unreported.count > 0) {
            memset(pass->answers, SEEN_SKIPPED, pass->count);
        }
        return status;
    }
    status = (pass->add ? add_items : check_items)(mirror, pass, &open);
    if (pass->add) {
        sn_report_wins(&mirror->unreported, pass);
    }
    return sn_mirror_unlock(mirror, status);
}
