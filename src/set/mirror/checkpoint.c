/* Workers take turns at checkpointing, one group of sectors at a time. A turn has five steps:
 *
 *   1. Append a record that takes the turn. Of several such records, only the first counts.
 *   2. Write the group's sectors, as the version at the position where the turn began.
 *   3. Append a record that names that version. Reading it back also shows that the log has not
 *      been rolled back meanwhile, so that the version is one of the present log.
 *   4. Delete the sectors' older versions.
 *   5. Add the state at that position to the manifest, and trim the log to an earlier state.
 *
 * A worker may die or stall at any step. Its turn then runs out, and the next worker writes the
 * same group at a later position. The store refuses a version that is older than one that it has,
 * so the stalled worker cannot undo that. */
#include "set/mirror/checkpoint.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "util/system.h"

enum {
    GROUP_SECTORS = SN_SECTORS / SN_GROUPS,
    /* A turn runs out after this time, and as much more as its bytes take on a slow link. */
    TURN_MS = 3000,
    SLOW_BYTES_PER_MS = 2000,
    /* In a burst of new items, turns take only a small part of the time, and the log grows. That
     * makes each item's share of the checkpoint smaller. The pauses end at a bound on the log's
     * length. */
    PAUSE_FACTOR = 5,
    MOST_LOG_LENGTHS = 4,
    PAUSE_AFTER_FAILURE_MS = 1000,
    /* Even a worker that hurries keeps this much of the log. A fresh mirror appends without reading
     * first, and could not learn what it has won if its position had been trimmed. */
    HURRIED_RECENT_MS = 3 * SN_STALENESS_MS
};

static sn_log_policy policy_of(const sn_log_state *state) {
    return sn_log_policy_for(sn_tables_size(&state->tables, 0));
}

/* How much has been logged since the oldest group was saved. */
static uint64_t unsaved_bytes(const sn_log_state *state) {
    return state->at.offset - sn_min(state->saved[sn_oldest_group(state)].offset, state->at.offset);
}

uint64_t sn_bytes_per_turn(const sn_mirror *mirror) {
    return policy_of(&mirror->state).length / SN_GROUPS;
}

unsigned sn_due_group(const sn_mirror *mirror) {
    const sn_log_state *state = &mirror->state;
    sn_position newest = {0};
    for (unsigned group = 0; group < SN_GROUPS; group++) {
        if (mirror->missing_versions[group] == state->saved[group].entry + 1) {
            return group;
        }
        newest = state->saved[group].entry > newest.entry ? state->saved[group] : newest;
    }
    unsigned oldest = sn_oldest_group(state);
    uint64_t length = policy_of(state).length;
    /* Once there is a checkpoint, turns come at even steps, so that the log's length stays even. */
    bool is_due = unsaved_bytes(state) >= length ||
                  (newest.entry != 0 && (state->at.offset >= newest.offset + length / SN_GROUPS ||
                                         state->saved[oldest].entry < state->dropped_at));
    return is_due ? oldest : SN_GROUPS;
}

void sn_mark_for_saving(sn_mirror *mirror, const sn_log_state *state, unsigned sector) {
    sn_begin_change(mirror);
    mirror->missing_versions[sector % SN_GROUPS] = state->saved[sector % SN_GROUPS].entry + 1;
    sn_end_change(mirror);
}

static void name_group(sn_sector sectors[GROUP_SECTORS], unsigned group, sn_version version) {
    for (uint32_t i = 0; i < GROUP_SECTORS; i++) {
        sectors[i] = (sn_sector){.index = group + i * SN_GROUPS, .version = version};
    }
}

static bool all_done(const sn_sector sectors[GROUP_SECTORS]) {
    bool done = true;
    for (size_t i = 0; i < GROUP_SECTORS; i++) {
        done &= sectors[i].done;
    }
    return done;
}

static void free_group(sn_sector sectors[GROUP_SECTORS]) {
    for (size_t i = 0; i < GROUP_SECTORS; i++) {
        free(sectors[i].bytes);
    }
}

/* ---- Trimming ---- */

typedef struct trimming {
    sn_log_state state; /* the present state, as the log on `server` has it */
    sn_log_server server;
    bool hurry;
    uint64_t now;
    uint64_t recent_ms;
    bool keeps_much; /* much more of the log could go, if it were not so recent */
} trimming;

/* Whether the log may start at the state `start`, if the state before it is at `previous_offset`.
 */
static bool may_start_at(trimming *self, const sn_log_state *start, uint64_t previous_offset) {
    const sn_log_state *state = &self->state;
    sn_position oldest = state->saved[sn_oldest_group(state)];
    if (start->at.entry > oldest.entry) {
        return false;
    }
    sn_log_policy policy = policy_of(state);
    uint64_t length = state->at.offset - start->at.offset;
    /* An eighth more is kept than the oldest group needs, in case its master is rolled back. That
     * margin is given up if the state before this is over two lengths of the log further back. */
    bool is_long_enough =
        length >= policy.length && start->at.offset + policy.length / 8 <= oldest.offset;
    bool would_be_too_long = start->at.offset - previous_offset > 2 * policy.length;
    if (!is_long_enough && !would_be_too_long) {
        return false;
    }
    if (length >= policy.recent_length || self->now >= start->turn_time + self->recent_ms) {
        return true;
    }
    self->keeps_much |= state->at.offset - previous_offset > policy.length + policy.length / 4;
    return false;
}

/* Trims to the latest state that will do among the manifest's first few. `*may_go_on` is set if
 * that was the last of those. */
static seen_status trim_once(sn_mirror *mirror, trimming *self, sn_log_page *page,
                             bool *may_go_on) {
    enum {
        STATES = 6
    };
    SN_TRY(mirror->log->read_states(mirror->store, false, STATES, page));
    uint64_t entry = 0;
    uint64_t previous_offset = 0;
    for (size_t i = 0; i < page->count; i++) {
        sn_log_state start;
        SN_TRY(sn_log_state_on(mirror, page, i, &start));
        if (i > 0 && may_start_at(self, &start, previous_offset)) {
            entry = start.at.entry;
        }
        previous_offset = start.at.offset;
    }
    *may_go_on = page->count == STATES && entry == page->entries[STATES - 1].number;
    return entry != 0 ? mirror->log->trim(mirror->store, self->server, entry) : SEEN_OK;
}

static seen_status trim(sn_mirror *mirror, trimming *self) {
    enum {
        MOST_STEPS = 200 /* the store does nothing if its server has changed */
    };
    SN_TRY(mirror->store->ops->now(mirror->store, &self->now));
    self->recent_ms =
        sn_min(policy_of(&self->state).recent_ms, self->hurry ? HURRIED_RECENT_MS : UINT64_MAX);
    sn_log_page page = {0};
    seen_status status = SEEN_OK;
    bool may_go_on = true;
    for (int step = 0; step < MOST_STEPS && may_go_on && status == SEEN_OK; step++) {
        status = trim_once(mirror, self, &page, &may_go_on);
    }
    sn_log_page_free(&page);
    return status;
}

static seen_status note_state(sn_mirror *mirror, void *context) {
    trimming *self = context;
    self->state = mirror->state;
    self->server = mirror->server;
    return SEEN_OK;
}

seen_status sn_trim_log(sn_mirror *mirror, bool hurry) {
    trimming self = {.hurry = hurry};
    SN_TRY(sn_mirror_run(mirror, false, note_state, &self));
    SN_TRY(trim(mirror, &self));
    if (!hurry || !self.keeps_much) {
        return SEEN_OK;
    }
    sn_sleep_us((self.recent_ms + 1) * 1000);
    return trim(mirror, &self);
}

/* ---- A turn ---- */

typedef struct turn {
    sn_turn_result *result;
    bool is_ours;
    unsigned group;
    sn_log_state began;   /* the state at the position of the turn's version */
    uint64_t began_at;    /* by the steady clock */
    uint64_t gaps;        /* the mirror's, at that time */
    sn_log_server server; /* that had the log then */
    sn_sector sectors[GROUP_SECTORS];
    seen_status write_status;
    trimming trimming;
} turn;

/* How long this worker should wait before it takes a turn. The clock may have been set back. */
static uint64_t time_to_wait(const sn_log_state *state, uint64_t now, bool hurry) {
    bool is_overdue = unsaved_bytes(state) > MOST_LOG_LENGTHS * policy_of(state).length;
    if (!state->turn_is_taken && (hurry || is_overdue)) {
        return 0;
    }
    uint64_t passed = sn_max(now, state->turn_time) - sn_min(now, state->turn_time);
    return state->turn_wait_ms - sn_min(passed, state->turn_wait_ms);
}

/* Step 1. The group is loaded first, so that a worker which cannot do that leaves the turn free. */
static seen_status begin_turn(sn_mirror *mirror, void *context) {
    turn *self = context;
    const sn_log_state *state = &mirror->state;
    uint64_t now;
    SN_TRY(mirror->store->ops->now(mirror->store, &now));
    self->group = sn_due_group(mirror);
    *self->result = (sn_turn_result){.was_due = self->group != SN_GROUPS,
                                     .wait_ms = time_to_wait(state, now, self->trimming.hurry)};
    if (!self->result->was_due || self->result->wait_ms > 0) {
        return SEEN_OK;
    }
    sn_log_record record = {.kind = SN_RECORD_TURN, .turns = state->turns};
    SN_TRY(sn_load_group(mirror, self->group));
    SN_TRY(mirror->store->ops->now(mirror->store, &record.time));
    record.wait_ms = TURN_MS + sn_tables_size(&state->tables, 0) / SN_GROUPS / SLOW_BYTES_PER_MS;
    SN_TRY(sn_log_announce(mirror, record));
    self->is_ours = mirror->own.fate == SN_APPLIED;
    self->began = *state;
    self->began_at = sn_steady_ms();
    self->gaps = mirror->gaps;
    self->server = mirror->server;
    return SEEN_OK;
}

/* Contents that have replaced those of the turn's beginning may be from another log. */
static seen_status check_no_gap(const sn_mirror *mirror, const turn *self) {
    return mirror->gaps == self->gaps && mirror->stage == SN_MIRRORING
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNAVAILABLE, "%s changed during a checkpoint",
                         sn_mirror_name(mirror));
}

/* Step 2. A sector may have changes from after the version's position, which does no harm. So the
 * mirror is held for only one sector at a time. */
static seen_status write_group(sn_mirror *mirror, turn *self) {
    name_group(self->sectors, self->group, sn_version_at(self->began.at));
    for (size_t i = 0; i < GROUP_SECTORS; i++) {
        self->sectors[i].bytes = atomic_exchange(&mirror->turn_buffers[i], NULL);
        sn_mirror_hold(mirror);
        seen_status status = check_no_gap(mirror, self);
        if (status == SEEN_OK) {
            sn_begin_change(mirror);
            status = sn_contents_encode(mirror->contents, NULL, &self->sectors[i]);
            if (status != SEEN_OK) {
                sn_discard_contents(mirror);
            }
            sn_end_change(mirror);
        }
        SN_TRY(sn_mirror_release(mirror, status));
        self->sectors[i].checksum = sn_checksum(self->sectors[i].bytes, self->sectors[i].size);
    }
    return mirror->log->write_sectors(mirror->store, self->sectors, GROUP_SECTORS);
}

/* A rollback may take the new sectors, and yet leave the mirror's position in the log. So after a
 * change of server they are looked for, and the record goes only to the server that has shown them.
 * If they are gone, the record names no version. */
static seen_status name_version(sn_mirror *mirror, turn *self, sn_log_record *record) {
    for (int round = 0;; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        if (record->saved.entry != 0 && !sn_same_server(self->server, mirror->server)) {
            sn_sector found[GROUP_SECTORS];
            name_group(found, self->group, sn_version_at(record->saved));
            SN_TRY(mirror->log->find_sectors(mirror->store, found, GROUP_SECTORS, false));
            self->server = mirror->server;
            for (size_t i = 0; i < GROUP_SECTORS; i++) {
                if (!found[i].done || !sn_version_suffices(found[i].version, self->began.at)) {
                    record->saved = (sn_position){0};
                }
            }
        }
        SN_TRY(sn_log_append_if_same_server(mirror, *record));
        if (mirror->own.fate == SN_APPLIED) {
            return SEEN_OK;
        }
    }
}

/* Step 3, which also frees the turn after a failure. If the store has refused the version, it may
 * have one from a log that was rolled back, and that may be far ahead. A new term gets past it. */
static seen_status end_turn(sn_mirror *mirror, void *context) {
    turn *self = context;
    SN_TRY(check_no_gap(mirror, self));
    sn_log_record record = {.kind = SN_RECORD_SAVED, .group = self->group};
    if (self->write_status != SEEN_OK) {
        record.wait_ms = PAUSE_AFTER_FAILURE_MS;
    } else if (!all_done(self->sectors)) {
        SN_TRY(sn_log_announce(mirror, (sn_log_record){.kind = SN_RECORD_FENCE}));
    } else {
        record.saved = self->began.at;
        record.wait_ms = sn_min(PAUSE_FACTOR * (sn_steady_ms() - self->began_at), TURN_MS);
    }
    SN_TRY(mirror->store->ops->now(mirror->store, &record.time));
    SN_TRY(name_version(mirror, self, &record));
    self->result->was_taken = record.saved.entry != 0;
    self->result->wait_ms = record.wait_ms;
    return note_state(mirror, &self->trimming);
}

/* Steps 4 and 5. */
static seen_status clean_up(sn_mirror *mirror, turn *self) {
    SN_TRY(mirror->log->delete_older(mirror->store, self->sectors, GROUP_SECTORS));
    uint8_t bytes[SN_MAX_STATE_SIZE];
    seen_item state = {bytes, sn_state_encode(&self->began, bytes)};
    SN_TRY(
        mirror->log->add_state(mirror->store, self->trimming.server, self->began.at.entry, state));
    return trim(mirror, &self->trimming);
}

seen_status sn_take_turn(sn_mirror *mirror, bool hurry, sn_turn_result *result) {
    turn self = {.result = result, .trimming.hurry = hurry};
    *result = (sn_turn_result){0};
    SN_TRY(sn_mirror_run(mirror, true, begin_turn, &self));
    if (!self.is_ours) {
        return SEEN_OK;
    }
    sn_failure failure = {0};
    self.write_status = write_group(mirror, &self);
    sn_failure_keep(&failure, self.write_status);
    for (size_t i = 0; i < GROUP_SECTORS; i++) {
        free(atomic_exchange(&mirror->turn_buffers[i], self.sectors[i].bytes));
    }
    sn_failure_keep(&failure, sn_mirror_run(mirror, true, end_turn, &self));
    if (failure.status == SEEN_OK && result->was_taken) {
        return clean_up(mirror, &self);
    }
    return sn_failure_restore(&failure);
}

void sn_free_turn_buffers(sn_mirror *mirror) {
    for (size_t i = 0; i < GROUP_SECTORS; i++) {
        free(atomic_exchange(&mirror->turn_buffers[i], NULL));
    }
}

seen_status sn_take_turns(sn_mirror *mirror, uint64_t most, sn_turn_result *last) {
    for (uint64_t turns = 0; turns < most; turns++) {
        SN_TRY(sn_take_turn(mirror, true, last));
        if (!last->was_due || (!last->was_taken && last->wait_ms > 0)) {
            break;
        }
    }
    return SEEN_OK;
}

/* ---- Auditing ---- */

static bool lacks_named_version(const sn_log_state *state, const sn_sector *sector) {
    return !sector->done ||
           !sn_version_suffices(sector->version, state->saved[sector->index % SN_GROUPS]);
}

/* Keeps only the sectors that lack their version. */
static seen_status keep_outdated(const sn_mirror *mirror, const sn_log_state *state,
                                 sn_sector *sectors, size_t *count) {
    for (size_t i = 0; i < *count; i++) {
        sectors[i].version = SN_NEWEST_VERSION;
    }
    SN_TRY(*count > 0 ? mirror->log->find_sectors(mirror->store, sectors, *count, false) : SEEN_OK);
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        sectors[kept] = sectors[i];
        kept += lacks_named_version(state, &sectors[i]);
    }
    *count = kept;
    return SEEN_OK;
}

seen_status sn_audit_sectors(const sn_mirror *mirror, const sn_log_state *state, unsigned group,
                             sn_audit *audit) {
    *audit = (sn_audit){0};
    sn_sector sectors[SN_SECTORS];
    size_t count = 0;
    for (uint32_t sector = 0; sector < SN_SECTORS; sector++) {
        if ((group == SN_GROUPS || group == sector % SN_GROUPS) &&
            state->saved[sector % SN_GROUPS].entry != 0) {
            sectors[count++] = (sn_sector){.index = sector};
        }
    }
    SN_TRY(keep_outdated(mirror, state, sectors, &count));
    if (count == 0) {
        return SEEN_OK;
    }
    /* A search can miss a version that is just being replaced, so those sectors get a second look.
     */
    sn_log_state start;
    SN_TRY(sn_log_read_state(mirror, false, &start));
    SN_TRY(keep_outdated(mirror, state, sectors, &count));
    for (const sn_sector *sector = sectors; sector != sectors + count; sector++) {
        bool suffices = sector->done && sn_version_suffices(sector->version, start.at);
        audit->is_outdated[sector->index] = true;
        audit->is_lost[sector->index] = !suffices && start.tables.count > 0;
        audit->lost_count += audit->is_lost[sector->index];
    }
    return SEEN_OK;
}

/* ---- A whole checkpoint at once ---- */

static seen_status did_not_keep(const sn_stored *to) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "a sector of %s did not read back as written",
                   to->location->display);
}

/* Sets `*is_kept` if the store gives back what was written. */
static seen_status write_and_verify(sn_stored *to, sn_sector sectors[GROUP_SECTORS],
                                    bool *is_kept) {
    const sn_log_ops *log = to->store->ops->log;
    SN_TRY(log->write_sectors(to->store, sectors, GROUP_SECTORS));
    sn_sector read[GROUP_SECTORS];
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < GROUP_SECTORS; i++) {
        read[i] = sectors[i];
        read[i].bytes = malloc(read[i].size);
        status = read[i].bytes != NULL ? status : sn_out_of_memory();
    }
    if (status == SEEN_OK) {
        status = log->read_sectors(to->store, read, GROUP_SECTORS);
    }
    *is_kept = status == SEEN_OK && all_done(sectors) && all_done(read);
    for (size_t i = 0; i < GROUP_SECTORS && *is_kept; i++) {
        *is_kept = memcmp(read[i].bytes, sectors[i].bytes, read[i].size) == 0;
    }
    free_group(read);
    return status;
}

/* A write that a broken connection has cut short cannot be repeated, except as a newer version. So
 * this may raise the term of `saved`. */
static seen_status write_whole_group(sn_stored *to, sn_sector sectors[GROUP_SECTORS],
                                     sn_position *saved) {
    enum {
        ATTEMPTS = 4
    };
    for (int attempt = 0; attempt < ATTEMPTS; attempt++, saved->term++) {
        for (size_t i = 0; i < GROUP_SECTORS; i++) {
            sectors[i].version = sn_version_at(*saved);
            sectors[i].checksum = sn_checksum(sectors[i].bytes, sectors[i].size);
        }
        bool is_kept;
        SN_TRY(write_and_verify(to, sectors, &is_kept));
        if (is_kept) {
            return to->store->ops->log->delete_older(to->store, sectors, GROUP_SECTORS);
        }
    }
    return did_not_keep(to);
}

seen_status sn_write_checkpoint(sn_stored *to, sn_log_state *state, sn_encode_fn *encode,
                                void *context) {
    sn_sector sectors[SN_SECTORS];
    for (unsigned group = 0; group < SN_GROUPS; group++) {
        sn_sector *of_group = &sectors[(size_t)group * GROUP_SECTORS];
        name_group(of_group, group, sn_version_at(state->at));
        seen_status status = SEEN_OK;
        for (size_t i = 0; i < GROUP_SECTORS && status == SEEN_OK; i++) {
            status = encode(context, &of_group[i]);
        }
        state->saved[group] = state->at;
        if (status == SEEN_OK) {
            status = write_whole_group(to, of_group, &state->saved[group]);
        }
        free_group(of_group);
        SN_TRY(status);
    }
    /* A server that is short of memory may have evicted early sectors to take later ones. */
    SN_TRY(to->store->ops->log->find_sectors(to->store, sectors, SN_SECTORS, false));
    for (size_t i = 0; i < SN_SECTORS; i++) {
        if (lacks_named_version(state, &sectors[i])) {
            return did_not_keep(to);
        }
    }
    return SEEN_OK;
}
