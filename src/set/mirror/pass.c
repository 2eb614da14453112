#include "set/mirror/pass.h"

#include "core/bytes.h"
#include "core/copies.h"
#include "core/schedule.h"
#include "set/mirror/fold.h"
#include "set/mirror/late.h"
#include "set/mirror/sync.h"
#include "util/error.h"
#include "util/system.h"

enum {
    MAX_ROUNDS = 256 /* each is void only because other writers have got on */
};

/* The items that have no answer yet. */
typedef struct pending {
    size_t count;
    uint16_t origins[SN_RECORD_ITEMS];
    sn_hash hashes[SN_RECORD_ITEMS];
    uint64_t changes; /* the mirror's, when they were found absent */
} pending;

static void keep_unanswered(pending *open, const sn_pass *pass) {
    size_t kept = 0;
    for (size_t i = 0; i < pass->count; i++) {
        open->origins[kept] = (uint16_t)i;
        open->hashes[kept] = pass->hashes[i];
        kept += pass->answers[i] == SEEN_SKIPPED;
    }
    open->count = kept;
}

static seen_status answer_present(sn_mirror *mirror, const sn_pass *pass, pending *open) {
    seen_answer found[SN_RECORD_ITEMS];
    open->changes = mirror->changes;
    SN_TRY(sn_bits_check(mirror->bits, pass->layers, pass->layer_count, open->hashes, open->count,
                         found));
    size_t kept = 0;
    for (size_t i = 0; i < open->count; i++) {
        bool absent = found[i] == SEEN_NEW;
        pass->answers[open->origins[i]] = absent ? SEEN_SKIPPED : SEEN_OLD;
        open->origins[kept] = open->origins[i];
        open->hashes[kept] = open->hashes[i];
        kept += absent;
    }
    open->count = kept;
    return SEEN_OK;
}

_Static_assert((int)SN_RECORD_ITEMS <= (int)SN_MAX_COPIES_BATCH, "see drop_copies");

/* An item's later copies are left for the next round, which finds them present. */
static void drop_copies(pending *open) {
    uint16_t firsts[SN_RECORD_ITEMS];
    (void)sn_find_copies(open->hashes, open->count, firsts);
    size_t kept = 0;
    for (size_t i = 0; i < open->count; i++) {
        open->origins[kept] = open->origins[i];
        open->hashes[kept] = open->hashes[i];
        kept += firsts[i] == i;
    }
    open->count = kept;
}

static seen_status contend(sn_mirror *mirror, sn_pass *pass, pending *open) {
    sn_cursor *cursor = &mirror->cursor;
    const sn_layer *last = &sn_bits_find(mirror->bits, cursor->state.layer)->layer;
    uint64_t limit = pass->bounded ? sn_items_when_full(&mirror->root, last) : pass->limit;
    pass->full = mirror->held >= limit;
    if (pass->full) {
        return SEEN_OK;
    }
    drop_copies(open);
    sn_entry entry = {.kind = SN_ENTRY_ADD,
                      .layer = last->number,
                      .surplus = cursor->state.logged - mirror->held,
                      .limit = limit,
                      .count = (uint32_t)sn_min(open->count, limit - mirror->held),
                      .hashes = open->hashes};
    uint32_t shards = last->geometry.shards;
    seen_status status = sn_cursor_follow(cursor, &entry);
    sn_mirror_note_position(mirror, status);
    for (size_t i = 0; i < entry.count && (cursor->met || cursor->doubt); i++) {
        pass->answers[open->origins[i]] = cursor->met ? mirror->outcomes[i] : SEEN_UNKNOWN;
    }
    pass->counted_shards = shards;
    pass->counted_items = mirror->held;
    keep_unanswered(open, pass);
    open->changes = UINT64_MAX;
    return status == SEEN_OK && cursor->doubt
               ? sn_fail(SEEN_ERR_UNAVAILABLE, "the log of %s no longer says what an add won",
                         mirror->store.location->display)
               : status;
}

static bool is_outdated(const sn_cursor *cursor, uint64_t last) {
    return last < cursor->state.layer || last < cursor->marks.at[SN_RETIRED] ||
           last >= cursor->marks.at[SN_MADE];
}

/* The caller's view of the chain may be behind the log, or ahead of it. After a rollback, either
 * may be the one that is wrong. */
static seen_status align(sn_mirror *mirror, sn_pass *pass) {
    sn_cursor *cursor = &mirror->cursor;
    uint64_t last = pass->layers[pass->layer_count - 1].number;
    if (is_outdated(cursor, last)) {
        cursor->marks_asked_at = 0;
        SN_TRY(sn_mirror_sync(mirror, true));
    }
    if (pass->add && last > cursor->state.layer) {
        SN_TRY(sn_mirror_announce(mirror, (sn_entry){.kind = SN_ENTRY_SWITCH, .layer = last}));
    }
    pass->stale = is_outdated(cursor, last) || (pass->add && last != cursor->state.layer);
    return SEEN_OK;
}

static bool is_fresh(sn_mirror *mirror) {
    return sn_steady_ms() < mirror->fresh_until;
}

static seen_status check(sn_mirror *mirror, sn_pass *pass, pending *open) {
    SN_TRY(sn_mirror_sync(mirror, true));
    SN_TRY(align(mirror, pass));
    SN_TRY(open->changes != mirror->changes ? answer_present(mirror, pass, open) : SEEN_OK);
    for (size_t i = 0; i < open->count; i++) {
        pass->answers[open->origins[i]] = SEEN_NEW;
    }
    return SEEN_OK;
}

/* The log counts the losers of a race until the next add, which may never come. */
static void correct_count(sn_mirror *mirror) {
    sn_cursor *cursor = &mirror->cursor;
    const sn_log_state *state = &cursor->state;
    if (is_fresh(mirror) &&
        state->items[state->layer % SN_MAX_LAYERS] > mirror->held + mirror->held / 1024) {
        sn_entry entry = {
            .kind = SN_ENTRY_ADD, .layer = state->layer, .surplus = state->logged - mirror->held};
        sn_mirror_note_position(mirror, sn_cursor_follow(cursor, &entry));
    }
}

static seen_status add(sn_mirror *mirror, sn_pass *pass, pending *open) {
    for (int round = 0; open->count > 0 && !pass->full; round++) {
        if (round == MAX_ROUNDS) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "other writers keep taking the room in %s",
                           mirror->store.location->display);
        }
        bool due = !is_fresh(mirror) || sn_steady_ms() >= mirror->audit_at;
        SN_TRY(due ? sn_mirror_sync(mirror, true) : SEEN_OK);
        SN_TRY(align(mirror, pass));
        if (pass->stale) {
            break;
        }
        SN_TRY(open->changes != mirror->changes ? answer_present(mirror, pass, open) : SEEN_OK);
        SN_TRY(open->count > 0 ? contend(mirror, pass, open) : SEEN_OK);
    }
    correct_count(mirror);
    if (mirror->cursor.closed_at == 0) {
        return SEEN_OK;
    }
    /* A turn that cannot be taken now comes round again. */
    seen_status status = sn_fold_turn(mirror);
    sn_mirror_note_position(mirror, status);
    return status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status;
}

seen_status sn_mirror_pass(sn_store *store, sn_pass *pass) {
    sn_mirror *mirror = sn_mirror_of(store);
    pending open; /* not zeroed, as it is large */
    open.changes = UINT64_MAX;
    keep_unanswered(&open, pass);
    pthread_mutex_lock(&mirror->lookup_mutex);
    seen_status status = is_fresh(mirror) ? answer_present(mirror, pass, &open) : SEEN_OK;
    pthread_mutex_unlock(&mirror->lookup_mutex);
    if (status != SEEN_OK || (open.count == 0 && (!pass->add || mirror->late.count == 0))) {
        return status;
    }
    status = sn_mirror_enter(mirror);
    if (status != SEEN_OK) {
        if (mirror->late.count > 0) { /* a repeat may be a late win */
            memset(pass->answers, SEEN_SKIPPED, pass->count);
        }
        return status;
    }
    status = (pass->add ? add : check)(mirror, pass, &open);
    if (pass->add) {
        sn_award_late_wins(&mirror->late, pass);
    }
    return sn_mirror_leave(mirror, status);
}
