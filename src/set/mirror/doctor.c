/* Examines a mirrored filter for doctor: its log, its sectors, its base, and whether it has room.
 *
 * A repair goes on without what is lost. Lost sectors are written anew while workers go on. A log
 * that cannot be read is replaced, by one that starts far enough ahead for every mirror to meet a
 * gap. Either way, workers that still have the lost items then put them back. */
#include "set/mirror/doctor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/inspect.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "set/mirror/tables.h"
#include "util/system.h"

enum {
    NEARLY_FULL_PERCENT = 80,
    LONG_LOG_LENGTHS = 8 /* a burst makes the log up to four times its usual length */
};

/* ---- Replacing the log ---- */

/* What can be saved of a filter whose log cannot be read. */
typedef struct salvage {
    sn_mirror *mirror;
    sn_log_state state; /* for the new log */
    sn_load load;
    uint64_t generation; /* of the items that the log has reached */
} salvage;

/* Without the state, nothing says which table a record was for, or whether it was void. So its keys
 * go to a table of their width, and of the generation of the last table that was opened. Keys that
 * the sectors had already stay where they are, and so keep their time. */
static seen_status salvage_keys(salvage *self, const sn_log_record *record) {
    sn_tables *tables = &self->state.tables;
    sn_table_info like = {
        .id = record->tag, .generation = self->generation, .width = record->width};
    const sn_table_info *table = sn_table_like(tables, &like);
    if (table == NULL && tables->count < SN_MAX_TABLES && sn_find_table(tables, like.id) == NULL) {
        tables->each[tables->count++] = like;
        table = &like;
        SN_TRY(sn_contents_apply(self->mirror->contents, &self->state,
                                 &(sn_log_record){.kind = SN_RECORD_TABLE}));
    }
    if (table == NULL) {
        return SEEN_OK;
    }
    sn_log_record merge = *record;
    merge.kind = SN_RECORD_MERGE;
    merge.table_id = table->id;
    uint64_t *keys = self->mirror->read_keys; /* these are the record's */
    const sn_root *root = self->mirror->root;
    /* An item of a generation that expires during this one may have been added again. */
    uint64_t first_live = sn_first_live(root, sn_generation_start(root, self->generation + 1));
    bool found[SN_RECORD_KEYS];
    sn_contents_find(self->mirror->contents, first_live, keys, record->count, found);
    merge.count = 0;
    for (size_t i = 0; i < record->count; i++) {
        keys[merge.count] = keys[i];
        merge.count += !found[i];
    }
    return sn_contents_apply(self->mirror->contents, &self->state, &merge);
}

static seen_status salvage_entry(salvage *self, const sn_log_entry *entry) {
    sn_mirror *mirror = self->mirror;
    sn_position *at = &self->state.at;
    at->entry = sn_max(at->entry, entry->number);
    sn_log_record record;
    if (!sn_record_decode(mirror->page.bytes + entry->offset, entry->size, mirror->read_keys,
                          &record)) {
        return SEEN_OK;
    }
    at->term = sn_max(at->term, record.term);
    if (record.kind == SN_RECORD_TABLE && record.limit != 0) {
        self->generation = record.generation;
    }
    if (record.kind == SN_RECORD_CLEAR) {
        self->state.tables.count = 0;
    }
    if (record.kind == SN_RECORD_CLEAR || record.kind == SN_RECORD_FORGET) {
        /* A worker that has not read this record must not put back what it removed. */
        self->state.last_removal = (sn_removal){entry->number, record.tag, record.time};
        return sn_contents_apply(mirror->contents, &self->state, &record);
    }
    return record.count > 0 ? salvage_keys(self, &record) : SEEN_OK;
}

/* Applies whatever entries the log still has. It steps over those that the store cannot give,
 * until so many in a row show that the whole log is unreadable. */
static seen_status salvage_log(salvage *self) {
    enum {
        PAGE_ENTRIES = 128,
        MOST_SKIPS = 1024
    };
    sn_mirror *mirror = self->mirror;
    sn_log_round_trip trip = {.most = PAGE_ENTRIES, .page = &mirror->page};
    sn_log_state known;
    if (sn_log_read_state(mirror, false, &known) == SEEN_OK) {
        trip.from = known.at.entry;
    }
    if (sn_log_read_state(mirror, true, &known) == SEEN_OK) {
        self->state.last_removal = known.last_removal;
    }
    for (int skips = 0; skips < MOST_SKIPS;) {
        seen_status status = mirror->log->round_trip(mirror->store, &trip);
        if (status == SEEN_ERR_FORMAT) {
            trip.from += trip.most == 1;
            trip.most = 1;
            skips++;
            continue;
        }
        if (status != SEEN_OK || mirror->page.count == 0) {
            return status == SEEN_ERR_LOST ? SEEN_OK : status;
        }
        for (size_t i = 0; i < mirror->page.count; i++) {
            SN_TRY(salvage_entry(self, &mirror->page.entries[i]));
        }
        trip.from = mirror->page.entries[mirror->page.count - 1].number + 1;
        skips = 0;
    }
    return SEEN_OK;
}

/* An sn_encode_fn, which also counts each table's fingerprints. */
static seen_status encode_salvaged(void *context, sn_sector *sector) {
    salvage *self = context;
    return sn_contents_encode(self->mirror->contents, &self->state.tables, sector);
}

/* The generation that the log is taken to start in: the latest in the sectors, or else the present.
 */
static seen_status guess_generation(salvage *self) {
    const sn_tables *tables = &self->state.tables;
    uint64_t now;
    SN_TRY(sn_stored_now(self->mirror->set.stored, &now));
    self->generation = tables->count > 0 ? 0 : sn_generation_at(self->mirror->root, now);
    for (size_t i = 0; i < tables->count; i++) {
        self->generation = sn_max(self->generation, tables->each[i].generation);
    }
    return SEEN_OK;
}

/* Loads what the sectors and the log still have, and gives the new log a position beyond both. If
 * nothing is left of them, the clock still puts it beyond the log of any earlier repair. */
static seen_status gather_remains(salvage *self) {
    enum {
        ENTRIES_AHEAD = 1 << 30,
        ENTRIES_PER_MS = 1 << 12, /* more than any store takes */
        TERMS_AHEAD = 1 << 12
    };
    sn_mirror *mirror = self->mirror;
    sn_log_state *state = &self->state;
    SN_TRY(sn_contents_new(state, &mirror->contents));
    for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
        sn_contents_unload(mirror->contents, sector);
        self->load.wanted[sector] = self->load.may_be_lost[sector] = true;
    }
    self->load.adopted = &state->tables;
    SN_TRY(sn_load_sectors(mirror, &self->load));
    SN_TRY(guess_generation(self));
    SN_TRY(salvage_log(self));
    state->at.entry = sn_max(sn_max(state->at.entry, self->load.newest.entry) + ENTRIES_AHEAD,
                             sn_unix_ms() * ENTRIES_PER_MS);
    state->at.term = (uint32_t)(sn_max(state->at.term, self->load.newest.term) + TERMS_AHEAD);
    state->repairs = sn_unix_ms(); /* more than any mirror has counted */
    return sn_random(&state->tag);
}

static seen_status replace_log(sn_mirror *mirror, uint64_t *items) {
    salvage self = {.mirror = mirror};
    sn_stored *stored = mirror->set.stored;
    mirror->stage = SN_UNPLACED;
    mirror->state = self.state;
    SN_TRY(gather_remains(&self));
    SN_TRY(sn_write_checkpoint(stored, &self.state, encode_salvaged, &self));
    sn_tables *tables = &self.state.tables;
    for (size_t i = 0; i < tables->count; i++) {
        *items += tables->each[i].items;
    }
    if (tables->count > 0) { /* it is opened without regard to the base, which a later step mends */
        sn_table_info *last = &tables->each[tables->count - 1];
        last->limit = UINT64_MAX;
        last->limit = sn_fitting_limit(mirror->root, (sn_usage){.tables = tables}, last);
    }
    sn_discard_contents(mirror);
    return sn_log_begin(stored, &self.state, true);
}

static seen_status fit_open_table(sn_mirror *mirror, void *unused) {
    (void)unused;
    return sn_fit_open_table(mirror);
}

/* ---- The log ---- */

/* New workers and the trimming of the log may need any of the states. */
static seen_status read_manifest(sn_mirror *mirror) {
    enum {
        MOST_STATES = 4096
    };
    SN_TRY(mirror->log->read_states(mirror->store, false, MOST_STATES, &mirror->page));
    for (size_t i = 0; i < mirror->page.count; i++) {
        sn_log_state state;
        SN_TRY(sn_log_state_on(mirror, &mirror->page, i, &state));
    }
    return sn_log_seek(mirror, SN_SEEK_NEWEST);
}

static seen_status read_whole_log(sn_mirror *mirror, void *start_offset) {
    SN_TRY(read_manifest(mirror));
    SN_TRY(sn_log_seek(mirror, SN_SEEK_START));
    *(uint64_t *)start_offset = mirror->state.at.offset;
    return sn_log_read(mirror);
}

/* With `repair`, a log that is too long makes every group due, and the repair of the sectors then
 * shortens it. */
static void judge_log_length(sn_mirror *mirror, uint64_t bytes, bool repair,
                             const sn_reporter *reporter) {
    sn_log_policy policy = sn_log_policy_for(sn_tables_size(&mirror->state.tables, 0));
    bool is_too_long = bytes > LONG_LOG_LENGTHS * policy.length + policy.recent_length;
    if (is_too_long && repair) {
        for (unsigned group = 0; group < SN_GROUPS; group++) {
            sn_mark_for_saving(mirror, &mirror->state, group);
        }
        sn_report(reporter, SEEN_FINE, "log", "its log takes %.1f MiB, and is being checkpointed",
                  (double)bytes / (1 << 20));
    } else if (is_too_long) {
        sn_report(reporter, SEEN_RISK, "log",
                  "its log takes %.1f MiB, where about %.1f MiB would do, so its workers are not "
                  "checkpointing it: `seen doctor --repair` does that, or says why it cannot",
                  (double)bytes / (1 << 20), (double)policy.length / (1 << 20));
    } else {
        sn_report(reporter, SEEN_FINE, "log", "its log is sound, and takes %.1f MiB",
                  (double)bytes / (1 << 20));
    }
}

/* Sets `*is_usable` unless the log is broken, and stays so. */
static seen_status examine_log(sn_mirror *mirror, bool repair, const sn_reporter *reporter,
                               bool *is_usable) {
    uint64_t start_offset;
    seen_status status = sn_retry_at_gaps(mirror, read_whole_log, &start_offset);
    *is_usable = status == SEEN_OK;
    if (status != SEEN_ERR_LOST && status != SEEN_ERR_FORMAT) {
        if (status == SEEN_OK) {
            judge_log_length(mirror, mirror->state.at.offset - start_offset, repair, reporter);
        }
        return status;
    }
    sn_failure damage = {0};
    sn_failure_keep(&damage, status);
    sn_marks marks; /* if the whole filter is gone, that is a failure and no finding */
    SN_TRY(mirror->store->ops->read_marks(mirror->store, &marks));
    if (marks.at[SN_LOG_BEGUN] == 0) { /* a new log would hide the log of release 1.1 */
        return sn_fail(SEEN_ERR_LOST,
                       "%s has gone back to a time before it had its log; open it again",
                       sn_mirror_name(mirror));
    }
    if (!repair) {
        sn_report(reporter, SEEN_BROKEN, "log",
                  "%s; `seen doctor --repair` goes on without the items that only the log had",
                  damage.message);
        return SEEN_OK;
    }
    uint64_t items = 0;
    SN_TRY(replace_log(mirror, &items));
    sn_report(reporter, SEEN_RISK, "repair",
              "replaced its log, and kept %" PRIu64 " items: any others are new again, unless a "
              "running worker puts them back",
              items);
    *is_usable = true;
    sn_outlast_staleness();
    return sn_mirror_run(mirror, true, fit_open_table, NULL);
}

/* ---- Sectors ---- */

/* Counts each table's fingerprints, so that the log can be told of those that are gone. */
static seen_status subtract_lost_items(sn_mirror *mirror) {
    for (size_t i = 0; i < mirror->contents->table_count; i++) {
        sn_held_table *held = &mirror->contents->tables[i];
        uint64_t items = sn_find_table(&mirror->state.tables, held->info.id)->items;
        for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
            uint64_t count;
            SN_TRY(sn_table_sector_bytes(held->table, sector, &(seen_item){0}, &count));
            items -= sn_min(items, count);
        }
        held->surplus = items;
    }
    return sn_log_surplus(mirror, true);
}

/* Loads every sector, and makes the groups due that have a lost sector. */
static seen_status load_what_remains(sn_mirror *mirror, void *lost_count) {
    sn_load load = {0};
    memset(load.wanted, true, sizeof load.wanted);
    memset(load.may_be_lost, true, sizeof load.may_be_lost);
    SN_TRY(sn_load_sectors(mirror, &load));
    unsigned *lost = lost_count;
    *lost = 0;
    for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
        if (load.was_lost[sector]) {
            sn_mark_for_saving(mirror, &mirror->state, sector);
            ++*lost;
        }
    }
    return *lost > 0 ? subtract_lost_items(mirror) : SEEN_OK;
}

/* Takes all the turns that are due, and waits for any that another worker has. */
static seen_status finish_checkpoints(sn_mirror *mirror) {
    enum {
        WAIT_US = 20000
    };
    uint64_t deadline = sn_steady_ms() + mirror->set.location->place->timeout_ms;
    for (;;) {
        sn_turn_result last = {0};
        SN_TRY(sn_take_turns(mirror, (uint64_t)2 * SN_GROUPS, &last));
        unsigned due = sn_due_group(mirror);
        if (due == SN_GROUPS ||
            mirror->missing_versions[due] != mirror->state.saved[due].entry + 1) {
            return sn_trim_log(mirror, false);
        }
        if (sn_steady_ms() > deadline) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "other workers keep the turn to checkpoint %s",
                           sn_mirror_name(mirror));
        }
        sn_sleep_us(WAIT_US);
    }
}

static seen_status announce(sn_mirror *mirror, void *kind) {
    return sn_log_announce(mirror, (sn_log_record){.kind = *(const sn_record_kind *)kind});
}

/* Sectors that have been written anew look sound. So if a repair is cut short before it has told
 * the mirrors, only the mark SN_CLEARED makes the next repair do so. */
static seen_status repair_sectors(sn_mirror *mirror, const sn_reporter *reporter) {
    unsigned lost = 0;
    SN_TRY(sn_mirror_run(mirror, true, load_what_remains, &lost));
    bool must_announce = lost > 0 || mirror->marks.at[SN_CLEARED] % 2 == 1;
    SN_TRY(must_announce ? sn_begin_forgetting(mirror->store) : SEEN_OK);
    SN_TRY(finish_checkpoints(mirror));
    if (must_announce) {
        SN_TRY(sn_mirror_run(mirror, true, announce, &(sn_record_kind){SN_RECORD_REPAIR}));
        SN_TRY(sn_end_forgetting(mirror->store));
        sn_outlast_staleness();
    }
    if (lost == 0) {
        sn_report(reporter, SEEN_FINE, "sectors", "its checkpoint is sound");
        return SEEN_OK;
    }
    sn_report(
        reporter, SEEN_RISK, "repair",
        "wrote %u of %d sectors anew: up to about %.1f%% of the items were forgotten, and are "
        "new again unless a running worker puts them back",
        lost, SN_SECTORS, 100.0 * lost / SN_SECTORS);
    return SEEN_OK;
}

/* Loads the sectors as a new worker would, since only that shows damage to a file. It keeps one
 * group at a time, so the caller must then discard the contents. */
static seen_status count_lost_sectors(sn_mirror *mirror, void *lost_count) {
    unsigned *lost = lost_count;
    *lost = 0;
    SN_TRY(sn_log_seek(mirror, SN_SEEK_CONTENTS));
    for (unsigned group = 0; group < SN_GROUPS; group++) {
        SN_TRY(sn_log_read(mirror));
        sn_load load = {0};
        for (unsigned sector = group; sector < SN_SECTORS; sector += SN_GROUPS) {
            load.wanted[sector] = load.may_be_lost[sector] = true;
        }
        SN_TRY(sn_load_sectors(mirror, &load));
        for (unsigned sector = group; sector < SN_SECTORS; sector += SN_GROUPS) {
            *lost += load.was_lost[sector];
            sn_contents_unload(mirror->contents, sector);
        }
    }
    return SEEN_OK;
}

static seen_status examine_sectors(sn_mirror *mirror, const sn_reporter *reporter) {
    unsigned lost = 0;
    if (mirror->state.saved[0].entry == 0) {
        return SEEN_OK; /* there has been no checkpoint */
    }
    /* Redis cannot change an entry of a stream, so there it is enough to find each version. */
    if (mirror->set.location->place->client != NULL) {
        sn_audit audit;
        SN_TRY(sn_audit_sectors(mirror, &mirror->state, SN_GROUPS, &audit));
        lost = audit.lost_count;
    } else {
        SN_TRY(sn_retry_at_gaps(mirror, count_lost_sectors, &lost));
        sn_discard_contents(mirror);
    }
    if (lost > 0) {
        sn_report(
            reporter, SEEN_BROKEN, "sectors",
            "%u of %d sectors are lost or damaged, with up to about %.1f%% of the items: restore a "
            "backup, or let `seen doctor --repair` go on without them, after which any running "
            "worker puts them back",
            lost, SN_SECTORS, 100.0 * lost / SN_SECTORS);
    } else {
        sn_report(reporter, SEEN_FINE, "sectors", "its checkpoint has all its sectors");
    }
    return SEEN_OK;
}

/* ---- Room ---- */

static seen_status examine_room(sn_mirror *mirror, const sn_reporter *reporter) {
    seen_info info;
    seen_status status = sn_mirror_describe(&mirror->set, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
    if (status != SEEN_OK) {
        return status == SEEN_ERR_LOST ? SEEN_OK : status; /* a loss has been reported already */
    }
    if (info.flags & SEEN_INFO_OVER_CAPACITY) {
        sn_report(reporter, SEEN_RISK, "capacity",
                  "an earlier release or a forced merge has overfilled it: its error rate is %.2g, "
                  "not %.2g; only a new filter can have the lower rate",
                  info.current_error_rate, info.error_rate);
    }
    uint64_t max_items = sn_mirror_max_items(&mirror->set, &info);
    const char *remedy =
        mirror->store->ops->check_room(mirror->store, SN_MAX_RECORD_SIZE) == SEEN_OK
            ? "`seen copy --max-size` makes a copy with a larger max size"
            : seen_last_error();
    if (max_items != 0 && max_items <= sn_max(info.items, 1)) {
        sn_report(reporter, SEEN_BROKEN, "growth", "it is full, and refuses new items: %s", remedy);
    } else if (max_items != 0 && 100 * info.items >= NEARLY_FULL_PERCENT * max_items) {
        sn_report(reporter, SEEN_RISK, "growth",
                  "it has %" PRIu64 " items, and will refuse new ones from about %" PRIu64 ": %s",
                  info.items, max_items, remedy);
    } else if (max_items != 0) {
        sn_report(reporter, SEEN_FINE, "growth",
                  "it has %" PRIu64 " items, and room for about %" PRIu64, info.items, max_items);
    }
    return SEEN_OK;
}

seen_status sn_examine_mirror(sn_mirror *examiner, bool repair, const sn_reporter *reporter) {
    bool base_changed = false;
    SN_TRY(sn_base_doctor(examiner->set.stored, repair, reporter, &base_changed));
    bool is_usable;
    SN_TRY(examine_log(examiner, repair, reporter, &is_usable));
    if (!is_usable) {
        return SEEN_OK;
    }
    if (base_changed) {
        SN_TRY(sn_mirror_run(examiner, false, announce, &(sn_record_kind){SN_RECORD_BASE}));
    }
    SN_TRY(repair ? repair_sectors(examiner, reporter) : examine_sectors(examiner, reporter));
    return examine_room(examiner, reporter);
}
