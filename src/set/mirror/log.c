/* Reads the log and appends to it, one round trip at a time, and applies what it reads.
 *
 * Entries have consecutive numbers, so a mirror that has fallen behind the log's start sees a jump.
 * A rollback needs another server, or at least another connection. After that, the mirror reads its
 * last entry again before it appends anything. If that entry is gone, or has another tag, the log
 * has been rolled back.
 *
 * If a reply is lost, the mirror reads the log to find its record. If that is not there, it may yet
 * arrive. So the mirror appends a fence, which begins a new term. The record is then either before
 * the fence, or void wherever it lands. No record can thus take effect twice, or late. */
#include "set/mirror/log.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/system.h"

enum {
    /* An entry may have 30 bytes or 30,000, so the number that a read asks for adapts. */
    MIN_PAGE_ENTRIES = 128,
    MAX_PAGE_ENTRIES = 8192,
    GOOD_PAGE_BYTES = 2 << 20,
    /* After so many entries with none from other workers, an append does not ask for a read. */
    LONE_APPENDS = 32,
    /* A log that is missing reads like a log with no new entries. So a mirror that has read nothing
     * for this long reads its last entry again. */
    VERIFY_PERIOD_MS = 1000,
    MAX_SEEKS = 8,
    MAX_ROUNDS = 256
};

static seen_status lost_log(const sn_mirror *mirror, const char *what) {
    return sn_fail(SEEN_ERR_LOST, "%s has lost data: %s; restore a backup, or see `seen doctor`",
                   sn_mirror_name(mirror), what);
}

seen_status sn_log_limit_rounds(const sn_mirror *mirror, int round) {
    return round < MAX_ROUNDS ? SEEN_OK
                              : sn_fail(SEEN_ERR_UNAVAILABLE,
                                        "other workers, or changes of server, keep getting in the "
                                        "way of writing to the log of %s",
                                        sn_mirror_name(mirror));
}

/* ---- Memory ---- */

seen_status sn_check_memory(const sn_mirror *mirror, uint64_t bytes) {
    uint64_t spare = seen_spare_memory();
    if (bytes > spare) {
        return sn_fail(
            SEEN_ERR_MEMORY,
            "%s is mirrored, and this worker cannot have the %.1f MiB more that its mirror "
            "needs: only %.1f MiB are to spare",
            sn_mirror_name(mirror), (double)bytes / (1 << 20), (double)spare / (1 << 20));
    }
    return SEEN_OK;
}

/* A mirror that outgrew its memory would be killed without a word. This looks only once in every
 * few MiB of the log. */
static seen_status check_room_to_grow(sn_mirror *mirror) {
    enum {
        LOGGED_BYTES = 8 << 20 /* which add less than so many to the mirror */
    };
    if (mirror->next_memory_look == 0) {
        mirror->next_memory_look = mirror->state.at.offset + LOGGED_BYTES;
    } else if (mirror->state.at.offset >= mirror->next_memory_look) {
        SN_TRY(sn_check_memory(mirror, (uint64_t)2 * LOGGED_BYTES));
        mirror->next_memory_look = mirror->state.at.offset + LOGGED_BYTES;
    }
    return SEEN_OK;
}

/* ---- Gaps ---- */

/* The mirror will never learn what an add in doubt has won, nor can it keep the wins that it owes.
 */
static void give_up_outcomes(sn_mirror *mirror) {
    sn_own_record *own = &mirror->own;
    if (own->fate == SN_IN_DOUBT) {
        own->fate = SN_UNKNOWABLE;
        mirror->lost_outcomes += own->kind == SN_RECORD_ADD;
    }
    mirror->lost_outcomes += mirror->contents != NULL && mirror->contents->owed_count > 0;
}

static seen_status cannot_keep_up(const sn_mirror *mirror) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s changes faster than this worker can read it",
                   sn_mirror_name(mirror));
}

seen_status sn_log_leave(sn_mirror *mirror, sn_stage stage) {
    give_up_outcomes(mirror);
    mirror->gaps++;
    sn_begin_change(mirror);
    mirror->stage = stage;
    sn_end_change(mirror);
    return cannot_keep_up(mirror);
}

void sn_discard_contents(sn_mirror *mirror) {
    give_up_outcomes(mirror);
    mirror->gaps++;
    sn_contents_free(mirror->contents);
    mirror->contents = NULL;
    mirror->stage = SN_UNPLACED;
}

/* ---- Applying entries ---- */

/* Notes which of the record's keys a table has, and how many of them the log will count wrongly. */
static void judge_added_keys(sn_mirror *mirror, sn_held_table *held, const sn_log_record *record) {
    sn_own_record *own = &mirror->own;
    if (own->changes_when_absent == mirror->changes) {
        memset(own->had, false, record->count);
        return;
    }
    sn_table_find(held->table, record->keys, record->count, own->had);
    for (size_t i = 0; i < record->count; i++) {
        held->surplus += own->had[i];
    }
}

static void judge_forgotten_keys(sn_mirror *mirror, const sn_log_record *record) {
    sn_own_record *own = &mirror->own;
    memset(own->had, false, record->count);
    for (size_t table = 0; table < mirror->contents->table_count; table++) {
        sn_held_table *held = &mirror->contents->tables[table];
        bool found[SN_RECORD_KEYS];
        sn_table_find(held->table, record->keys, record->count, found);
        for (size_t i = 0; i < record->count; i++) {
            held->surplus += found[i];
            own->had[i] |= found[i] && held->info.generation >= own->first_live;
        }
    }
}

/* Works out what the mirror's own record does, just before that is applied. */
static seen_status judge_own_record(sn_mirror *mirror, const sn_log_record *record) {
    sn_contents *contents = mirror->contents;
    sn_held_table *held;
    switch (record->kind) {
    case SN_RECORD_ADD:
        held = sn_held_table_of(contents, sn_open_table(&mirror->state.tables)->id);
        judge_added_keys(mirror, held, record);
        mirror->has_ever_owed_wins |= mirror->own.call_has_returned;
        for (size_t i = 0; mirror->own.call_has_returned && i < record->count; i++) {
            SN_TRY(mirror->own.had[i] ? SEEN_OK
                                      : sn_set_owed(contents, held, record->keys[i], true));
        }
        break;
    case SN_RECORD_MERGE:
        judge_added_keys(mirror, sn_held_table_of(contents, record->table_id), record);
        break;
    case SN_RECORD_FORGET:
        judge_forgotten_keys(mirror, record);
        break;
    case SN_RECORD_COUNT:
        held = sn_held_table_of(contents, record->table_id);
        held->surplus -= sn_min(held->surplus, record->surplus);
        break;
    default:
        break;
    }
    return SEEN_OK;
}

static bool is_missing_add(const sn_own_record *own) {
    return own->fate == SN_IN_DOUBT && own->kind == SN_RECORD_ADD && own->reply_was_lost;
}

/* An add whose reply was lost may have been read by another worker, and then rolled back. If that
 * worker puts its items back, they are seen, although no one has been told that they are new. */
static void watch_for_healing(sn_mirror *mirror, const sn_log_record *record) {
    if (record->kind == SN_RECORD_MERGE && record->guard != 0 &&
        (mirror->has_missed_add || is_missing_add(&mirror->own))) {
        mirror->lost_outcomes++;
    }
}

/* Applies the next entry. The caller has the write lock. */
static seen_status apply_entry(sn_mirror *mirror, const uint8_t *bytes, size_t size) {
    sn_log_record record;
    if (!sn_record_decode(bytes, size, mirror->read_keys, &record)) {
        return sn_store_damaged(mirror->store, "a record of its log does not decode");
    }
    sn_own_record *own = &mirror->own;
    bool is_own = own->fate == SN_IN_DOUBT && record.tag == own->tag;
    bool counts = !sn_record_is_void(&mirror->state, &record);
    bool changes_contents = counts && mirror->stage == SN_MIRRORING;
    seen_status status = changes_contents && is_own ? judge_own_record(mirror, &record) : SEEN_OK;
    sn_state_advance(&mirror->state, &record, size);
    if (changes_contents && status == SEEN_OK) {
        watch_for_healing(mirror, &record);
        mirror->changes++;
        status = sn_contents_apply(mirror->contents, &mirror->state, &record);
    }
    if (status != SEEN_OK) {
        sn_discard_contents(mirror);
        return status;
    }
    mirror->lone_appends = is_own ? mirror->lone_appends + 1 : 0;
    if (is_own) {
        own->fate = counts ? SN_APPLIED : SN_VOID;
    } else if (own->fate == SN_IN_DOUBT && own->term != mirror->state.at.term) {
        mirror->has_missed_add |= is_missing_add(own);
        own->fate = SN_VOID;
    }
    return SEEN_OK;
}

/* Applies the page's entries from index `first` on. The caller has the write lock. */
static seen_status apply_page(sn_mirror *mirror, size_t first) {
    const sn_log_page *page = &mirror->page;
    for (const sn_log_entry *entry = page->entries + first; first++ < page->count; entry++) {
        if (entry->number != mirror->state.at.entry + 1) {
            return lost_log(mirror, "entries are missing from the middle of its log");
        }
        SN_TRY(apply_entry(mirror, page->bytes + entry->offset, entry->size));
    }
    return SEEN_OK;
}

/* ---- Round trips ---- */

/* Whether the page starts with the entry that the state is at. */
static bool page_starts_at(sn_mirror *mirror, const sn_log_state *state) {
    const sn_log_page *page = &mirror->page;
    sn_log_record record;
    return page->count > 0 && page->entries[0].number == state->at.entry &&
           sn_record_decode(page->bytes + page->entries[0].offset, page->entries[0].size,
                            mirror->read_keys, &record) &&
           record.tag == state->tag;
}

/* Fails at a gap, if the page that the round trip read does not go on from the mirror's position.
 */
static seen_status check_for_gap(sn_mirror *mirror, const sn_log_round_trip *trip) {
    const sn_log_page *page = &mirror->page;
    if (page->count > 0 && page->entries[0].number > trip->from) {
        return sn_log_leave(mirror, trip->server_changed ? SN_SUSPECT : SN_BEHIND);
    }
    if (mirror->must_verify && !page_starts_at(mirror, &mirror->state)) {
        return sn_log_leave(mirror, SN_ROLLED_BACK);
    }
    return SEEN_OK;
}

static void adapt_page_entries(sn_mirror *mirror) {
    const sn_log_page *page = &mirror->page;
    uint64_t entries = 2 * page->count;
    if (page->size > GOOD_PAGE_BYTES) {
        entries = page->count * 2 * GOOD_PAGE_BYTES / page->size;
    }
    mirror->page_entries = (uint32_t)sn_min(sn_max(entries, MIN_PAGE_ENTRIES), MAX_PAGE_ENTRIES);
}

/* Applies what a round trip that began at `began` has brought, and sets `*at_end` if that reaches
 * the log's end. */
static seen_status take_in(sn_mirror *mirror, const sn_log_round_trip *trip, uint64_t began,
                           bool *at_end) {
    if (trip->server_changed && !mirror->must_verify) {
        mirror->must_verify = true;
        return SEEN_OK;
    }
    SN_TRY(check_for_gap(mirror, trip));
    mirror->server = trip->answered_by;
    if (mirror->must_verify || mirror->page.count > 0 || trip->outcome == SN_APPENDED) {
        mirror->verified_at = began;
    }
    sn_begin_change(mirror);
    if (trip->has_marks) {
        mirror->marks = trip->marks;
        mirror->marks_read_at = began;
    }
    seen_status status = SEEN_OK;
    if (trip->most > 0) {
        status = apply_page(mirror, mirror->must_verify ? 1 : 0);
        *at_end = mirror->page.count < trip->most;
    } else if (trip->outcome == SN_APPENDED && trip->number == trip->from) {
        status = apply_entry(mirror, trip->record, trip->record_size);
        *at_end = true;
    }
    if (status == SEEN_OK && *at_end) {
        mirror->read_at = mirror->marks_read_at;
    }
    sn_end_change(mirror);
    mirror->must_verify = false;
    adapt_page_entries(mirror);
    return status;
}

/* Appends the first `size` bytes of `mirror->encoded`, if that is not 0, and reads one page. The
 * marks are read at least twice in each SN_STALENESS_MS, which keeps a busy mirror fresh. */
static seen_status make_round_trip(sn_mirror *mirror, size_t size, bool is_own, bool *at_end) {
    if (mirror->stage == SN_MIRRORING && mirror->own.fate != SN_IN_DOUBT) {
        SN_TRY(check_room_to_grow(mirror));
    }
    uint64_t began = sn_steady_ms();
    mirror->must_verify |= size == 0 && began >= mirror->verified_at + VERIFY_PERIOD_MS;
    bool is_alone = size > 0 && !mirror->must_verify && mirror->lone_appends >= LONE_APPENDS;
    sn_log_round_trip trip = {.record = size > 0 ? mirror->encoded : NULL,
                              .record_size = size,
                              .server = mirror->server,
                              .from = mirror->state.at.entry + (mirror->must_verify ? 0 : 1),
                              .most = is_alone ? 0 : mirror->page_entries,
                              .page = &mirror->page,
                              .confirm = mirror->is_writable,
                              .optional = mirror->is_optional,
                              .has_marks = mirror->must_verify ||
                                           began >= mirror->marks_read_at + SN_STALENESS_MS / 2};
    sn_log_page_empty(&mirror->page);
    *at_end = false;
    seen_status status = mirror->log->round_trip(mirror->store, &trip);
    if (is_own && trip.outcome != SN_NOT_APPENDED) {
        mirror->own.fate = SN_IN_DOUBT;
        mirror->logged_bytes += size;
    }
    mirror->own.reply_was_lost |= status != SEEN_OK || trip.server_changed;
    SN_TRY(status);
    return take_in(mirror, &trip, began, at_end);
}

/* Reads to the log's end, unless the last round trip was `at_end`, and until the mirror's own
 * record is no longer in doubt. */
static seen_status read_on(sn_mirror *mirror, bool at_end) {
    for (int fences = 0;; fences++) {
        while (!at_end) {
            SN_TRY(make_round_trip(mirror, 0, false, &at_end));
        }
        if (mirror->own.fate != SN_IN_DOUBT) {
            return SEEN_OK;
        }
        SN_TRY(sn_log_limit_rounds(mirror, fences));
        sn_log_record fence = {
            .kind = SN_RECORD_FENCE, .term = mirror->own.term, .tag = ++mirror->last_tag};
        mirror->must_verify = true;
        SN_TRY(make_round_trip(mirror, sn_record_encode(&fence, mirror->encoded), false, &at_end));
    }
}

seen_status sn_log_read(sn_mirror *mirror) {
    return read_on(mirror, false);
}

seen_status sn_log_append_if_same_server(sn_mirror *mirror, sn_log_record record) {
    sn_own_record *own = &mirror->own;
    own->fate = SN_VOID;
    own->kind = record.kind;
    own->term = record.term = mirror->state.at.term;
    own->tag = record.tag = ++mirror->last_tag;
    own->call_has_returned = own->reply_was_lost = false;
    seen_status status = SEEN_OK;
    if (!sn_record_is_void(&mirror->state, &record)) {
        bool at_end;
        status = make_round_trip(mirror, sn_record_encode(&record, mirror->encoded), true, &at_end);
        status = status == SEEN_OK ? read_on(mirror, at_end) : status;
    }
    own->call_has_returned = true;
    return status;
}

/* A record that was held back from a server that may have changed is sent once the mirror has found
 * its position there, unless a new term has begun. */
seen_status sn_log_append(sn_mirror *mirror, sn_log_record record) {
    for (int round = 0;; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        uint64_t logged_bytes = mirror->logged_bytes;
        record.term = mirror->state.at.term;
        SN_TRY(sn_log_append_if_same_server(mirror, record));
        record.tag = mirror->last_tag + 1;
        if (mirror->logged_bytes != logged_bytes || sn_record_is_void(&mirror->state, &record)) {
            return SEEN_OK;
        }
    }
}

seen_status sn_log_announce(sn_mirror *mirror, sn_log_record record) {
    for (int round = 0;; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        uint64_t term = mirror->state.at.term;
        SN_TRY(sn_log_append(mirror, record));
        if (mirror->own.fate == SN_APPLIED || mirror->state.at.term == term) {
            return SEEN_OK;
        }
    }
}

/* ---- The manifest ---- */

seen_status sn_log_begin(sn_stored *stored, const sn_log_state *state, bool replace) {
    uint8_t first[SN_MAX_RECORD_SIZE];
    uint8_t encoded[SN_MAX_STATE_SIZE];
    sn_log_record record = {.kind = SN_RECORD_FENCE, .tag = state->tag};
    sn_log_start start = {.number = state->at.entry,
                          .record = {first, sn_record_encode(&record, first)},
                          .state = {encoded, sn_state_encode(state, encoded)}};
    sn_store *store = stored->store;
    SN_TRY(store->ops->log->begin(store, &start, replace));
    return store->ops->raise_mark(store, SN_LOG_BEGUN, 1);
}

seen_status sn_log_state_on(const sn_mirror *mirror, const sn_log_page *page, size_t index,
                            sn_log_state *state) {
    if (index >= page->count) {
        /* The marks tell if the whole filter is gone, which makes the better message. */
        sn_marks marks;
        SN_TRY(mirror->store->ops->read_marks(mirror->store, &marks));
        return lost_log(mirror, "the manifest of its log is missing");
    }
    const sn_log_entry *entry = &page->entries[index];
    return sn_state_decode(page->bytes + entry->offset, entry->size, state) &&
                   state->at.entry == entry->number
               ? SEEN_OK
               : sn_store_damaged(mirror->store, "the manifest of its log does not decode");
}

seen_status sn_log_read_state(const sn_mirror *mirror, bool newest, sn_log_state *state) {
    sn_log_page page = {0};
    seen_status status = mirror->log->read_states(mirror->store, newest, 1, &page);
    if (status == SEEN_OK) {
        status = sn_log_state_on(mirror, &page, 0, state);
    }
    sn_log_page_free(&page);
    return status;
}

/* ---- Seeking ---- */

/* For a worker that has found the log's start trimmed before it got there: gives the latest state
 * from which every sector can be brought up to date. That stays in the log for longer. */
static seen_status read_late_start(sn_mirror *mirror, sn_log_state *start) {
    enum {
        MOST_STATES = 256
    };
    SN_TRY(sn_log_read_state(mirror, true, start));
    uint64_t oldest_saved = start->saved[sn_oldest_group(start)].entry;
    SN_TRY(mirror->log->read_states(mirror->store, false, MOST_STATES, &mirror->page));
    size_t index = 0;
    while (index + 1 < mirror->page.count &&
           mirror->page.entries[index + 1].number <= oldest_saved) {
        index++;
    }
    return sn_log_state_on(mirror, &mirror->page, index, start);
}

/* Whether the mirror's contents may have items that the store lacks, and that it can put back. */
static bool should_heal(const sn_mirror *mirror, const sn_log_state *start) {
    return mirror->contents != NULL && mirror->is_writable &&
           (mirror->stage != SN_BEHIND || start->repairs > mirror->repairs);
}

/* Moves the mirror to a state whose entry has been found in the log. */
static seen_status move_to(sn_mirror *mirror, const sn_log_state *start, bool with_contents) {
    sn_contents *fresh = NULL;
    SN_TRY(with_contents ? sn_contents_new(start, &fresh) : SEEN_OK);
    sn_contents *unneeded = mirror->contents;
    if (should_heal(mirror, start)) {
        sn_former *former = malloc(sizeof *former);
        if (former == NULL) {
            sn_contents_free(fresh);
            return sn_out_of_memory();
        }
        /* A stray version is left from a rollback, which the handle may have counted already. */
        bool is_counted = mirror->stage == SN_ROLLED_BACK ||
                          (mirror->contents->has_stray && mirror->rollbacks > 0);
        *former = (sn_former){.contents = mirror->contents,
                              .read_time = sn_unix_ms() - (sn_steady_ms() - mirror->read_at),
                              .entry = mirror->state.at.entry,
                              .repairs = mirror->state.repairs,
                              .was_rolled_back = mirror->stage == SN_ROLLED_BACK,
                              .is_counted = is_counted,
                              .next = mirror->formers};
        mirror->formers = former;
        unneeded = NULL;
        /* A repair may have counted items as lost that another worker had saved again. */
        if (fresh != NULL) {
            fresh->must_recount = true;
        }
    }
    mirror->rollbacks += mirror->stage == SN_ROLLED_BACK;
    /* A removal cancels a win that is owed, and the rollback may have undone that removal. */
    mirror->lost_outcomes += mirror->has_ever_owed_wins && mirror->stage != SN_BEHIND;
    mirror->checkpoint_failure.status = SEEN_OK;
    mirror->next_checkpoint_look = mirror->next_memory_look = 0;
    mirror->page_entries = MIN_PAGE_ENTRIES;
    mirror->lone_appends = 0;
    mirror->must_verify = false;
    sn_begin_change(mirror);
    mirror->stage = with_contents ? SN_MIRRORING : SN_WATCHING;
    mirror->state = *start;
    mirror->contents = fresh;
    mirror->changes++;
    mirror->read_at = 0;
    sn_end_change(mirror);
    sn_contents_free(unneeded);
    return SEEN_OK;
}

/* The manifest is trimmed before the log is. So if a state's entry is not in the log, the manifest
 * must have changed meanwhile, or else entries are lost. */
seen_status sn_log_seek(sn_mirror *mirror, sn_seek seek) {
    give_up_outcomes(mirror);
    uint64_t missing_entry = 0;
    for (int attempt = 0; attempt < MAX_SEEKS; attempt++) {
        sn_log_state start;
        SN_TRY(attempt > 0 && seek == SN_SEEK_CONTENTS
                   ? read_late_start(mirror, &start)
                   : sn_log_read_state(mirror, seek == SN_SEEK_NEWEST, &start));
        sn_log_round_trip trip = {.from = start.at.entry, .most = 1, .page = &mirror->page};
        SN_TRY(mirror->log->round_trip(mirror->store, &trip));
        if (page_starts_at(mirror, &start)) {
            mirror->server = trip.answered_by;
            mirror->marks_read_at = 0;
            return move_to(mirror, &start, seek == SN_SEEK_CONTENTS);
        }
        if (start.at.entry == missing_entry) {
            return lost_log(mirror, mirror->page.count == 0 ? "its log is missing"
                                                            : "the start of its log is missing");
        }
        missing_entry = start.at.entry;
    }
    return cannot_keep_up(mirror);
}
