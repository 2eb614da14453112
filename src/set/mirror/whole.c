/* Clears, copies and merges mirrored filters. A copy or a merge goes a sector at a time, and holds
 * a mirror only for that long, so workers and threads can go on using the filters meanwhile. */
#include "set/mirror/whole.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "set/bloom/from_fingerprints.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "set/mirror/tables.h"
#include "set/mirror/upkeep.h"
#include "set/stored/parameters.h"
#include "util/system.h"

/* ---- Clearing and loading ---- */

static seen_status log_clear(sn_mirror *mirror, void *unused) {
    (void)unused;
    return sn_log_announce(mirror, (sn_log_record){.kind = SN_RECORD_CLEAR, .time = sn_unix_ms()});
}

/* The turns give the store its memory back. Other workers take any that fail here. */
seen_status sn_mirror_clear(sn_set *set) {
    sn_mirror *mirror = sn_mirror_of(set);
    SN_TRY(sn_mirror_run(mirror, false, NULL, NULL)); /* a filter that is lost keeps its base */
    SN_TRY(sn_base_clear(set->stored));
    SN_TRY(sn_mirror_run(mirror, false, log_clear, NULL));
    sn_turn_result last;
    (void)sn_take_turns(mirror, (uint64_t)2 * SN_GROUPS, &last);
    sn_outlast_staleness();
    (void)sn_trim_log(mirror, true);
    return SEEN_OK;
}

typedef struct loading {
    bool with_base;
    uint64_t left; /* in bytes */
} loading;

static seen_status measure_load(sn_mirror *mirror, void *context) {
    loading *self = context;
    self->left = sn_unloaded_bytes(mirror, self->with_base);
    return SEEN_OK;
}

static seen_status load_more(sn_mirror *mirror, void *context) {
    SN_TRY(sn_load_more(mirror, ((const loading *)context)->with_base));
    return measure_load(mirror, context);
}

/* The mirror is free between the steps, so other calls go on, and the callback may use the handle.
 * After a gap, the load starts again. */
static seen_status load_in_steps(sn_mirror *mirror, bool with_base, sn_progress progress) {
    enum {
        MAX_RESTARTS = 8
    };
    loading self = {.with_base = with_base};
    SN_TRY(sn_mirror_run(mirror, true, measure_load, &self));
    uint64_t total = self.left;
    for (int restarts = 0; total > 0 && restarts <= MAX_RESTARTS;) {
        uint64_t left = self.left;
        if (progress.report != NULL &&
            progress.report(progress.context, total - sn_min(left, total), total) != 0) {
            return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
        }
        if (left == 0) {
            break;
        }
        SN_TRY(sn_mirror_run(mirror, true, load_more, &self));
        restarts += self.left >= left;
    }
    return self.left == 0
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNAVAILABLE, "%s changes faster than this worker can load it",
                         sn_mirror_name(mirror));
}

seen_status sn_mirror_load(sn_set *set, sn_progress progress) {
    SN_TRY(sn_upkeep_start(sn_mirror_of(set)));
    return load_in_steps(sn_mirror_of(set), true, progress);
}

/* ---- What copies and merges share ---- */

/* The progress of work on a base and on tables, in bytes. */
typedef struct tally {
    sn_progress progress;
    uint64_t done;
    uint64_t total;
    uint64_t base_bytes; /* the base's part of the total */
} tally;

static seen_status report(const tally *self, uint64_t done) {
    sn_progress progress = self->progress;
    if (progress.report != NULL &&
        progress.report(progress.context, sn_min(done, self->total), self->total) != 0) {
        return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
    }
    return SEEN_OK;
}

static seen_status advance(tally *self, uint64_t bytes) {
    self->done += bytes;
    return report(self, self->done);
}

/* Gives the base of `from` its part of the total. */
static seen_status count_base(tally *self, sn_stored *from) {
    seen_info base;
    SN_TRY(sn_base_describe(from, SEEN_DETAIL_COUNTS, &base, NULL, NULL));
    self->base_bytes = base.bytes;
    self->total += base.bytes;
    return SEEN_OK;
}

/* A seen_progress_fn for the work on the base, which has a total of its own. */
static int report_base(void *context, uint64_t done, uint64_t total) {
    const tally *self = context;
    double share = (double)done / (double)sn_max(total, 1);
    return report(self, self->done + (uint64_t)(share * (double)self->base_bytes)) != SEEN_OK;
}

/* Like sn_mirror_run, but a mirror that is fresh does not read the log first. On a long link, a
 * round trip for each sector would take most of the time. */
static seen_status run_on_sector(sn_mirror *mirror, sn_work_fn *work, void *context) {
    sn_mirror_hold(mirror);
    bool is_fresh = sn_steady_ms() < mirror->fresh_until && mirror->own.fate != SN_IN_DOUBT;
    uint64_t gaps = mirror->gaps;
    seen_status status = is_fresh ? work(mirror, context) : SEEN_OK;
    bool is_done = is_fresh && mirror->gaps == gaps;
    (void)sn_mirror_release(mirror, status);
    return is_done ? status : sn_mirror_run(mirror, true, work, context);
}

/* ---- A mirror as the source of a copy or a merge ---- */

typedef struct source {
    sn_fingerprints fingerprints;
    sn_mirror *mirror;
    bool asks_store;    /* or else it takes only what the mirror has in memory */
    uint64_t rollbacks; /* these two are the mirror's at the beginning */
    uint64_t repairs;
    sn_tables tables; /* those that were live at the beginning */
    sn_fingerprint_table listed[SN_MAX_TABLES];
    tally tally;

    /* The sector that is being read, and where that goes. */
    uint64_t table_id;
    sn_sector *sector;
    uint64_t **keys;
    size_t *key_count;
} source;

/* The store's clock may be out of reach, and a table that has expired does no harm in a copy. */
static void note_tables(source *self) {
    sn_mirror *mirror = self->mirror;
    uint64_t now = 0;
    if (self->asks_store) {
        (void)sn_stored_now(mirror->set.stored, &now);
    }
    self->rollbacks = mirror->rollbacks;
    self->repairs = mirror->state.repairs;
    self->tables.count = 0;
    for (size_t i = 0; i < mirror->state.tables.count; i++) {
        const sn_table_info *table = &mirror->state.tables.each[i];
        if (table->generation >= sn_first_live(mirror->root, now)) {
            self->listed[self->tables.count] = (sn_fingerprint_table){
                table->id, table->generation, (unsigned)table->width, table->items};
            self->tables.each[self->tables.count++] = *table;
        }
    }
    self->fingerprints.table_count = self->tables.count;
    self->tally.total = sn_tables_size(&self->tables, 0);
}

/* Lets a load be cancelled, without counting it as progress. */
static int ask_to_go_on(void *context, uint64_t done, uint64_t total) {
    (void)done;
    (void)total;
    const tally *self = context;
    return report(self, self->done) != SEEN_OK;
}

static seen_status load_every_sector(sn_mirror *mirror) {
    sn_load load = {0};
    memset(load.wanted, true, sizeof load.wanted);
    return sn_load_sectors(mirror, &load);
}

/* After a gap the mirror has new contents, which may lack sectors again. After a rollback or a
 * repair they may also have other tables. */
static seen_status prepare_to_read(sn_mirror *mirror, source *self) {
    if (mirror->rollbacks != self->rollbacks || mirror->state.repairs != self->repairs) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "%s was rolled back or repaired while it was being read",
                       sn_mirror_name(mirror));
    }
    return load_every_sector(mirror);
}

static seen_status begin_reading(sn_mirror *mirror, void *context) {
    source *self = context;
    note_tables(self);
    return count_base(&self->tally, mirror->set.stored);
}

/* Reading a sector merges its recent changes into its list, and so changes the contents. */
static seen_status read_sector(sn_mirror *mirror, void *context) {
    source *self = context;
    SN_TRY(self->asks_store ? prepare_to_read(mirror, self) : SEEN_OK);
    sn_begin_change(mirror);
    seen_status status = SEEN_OK;
    sn_held_table *held = sn_held_table_of(mirror->contents, self->table_id);
    if (self->keys == NULL) {
        status = sn_contents_encode(mirror->contents, &self->tables, self->sector);
    } else if (held != NULL) {
        status =
            sn_table_list_sector(held->table, self->sector->index, self->keys, self->key_count);
    }
    if (status != SEEN_OK) {
        sn_discard_contents(mirror);
    }
    sn_end_change(mirror);
    return status;
}

/* The `list` of an sn_fingerprints. A table that has been dropped meanwhile is empty. */
static seen_status list_sector(const sn_fingerprints *from, const sn_fingerprint_table *table,
                               unsigned sector, uint64_t **keys, size_t *count) {
    source self = *(const source *)from;
    self.table_id = table->id;
    self.sector = &(sn_sector){.index = sector};
    self.keys = keys;
    self.key_count = count;
    *keys = NULL;
    *count = 0;
    return run_on_sector(self.mirror, read_sector, &self);
}

static seen_status open_source(source *self, sn_set *set, sn_progress progress) {
    *self = (source){.fingerprints = {set->stored, self->listed, 0, list_sector},
                     .mirror = sn_mirror_of(set),
                     .asks_store = true,
                     .tally.progress = progress};
    SN_TRY(sn_mirror_run(self->mirror, true, begin_reading, self));
    return load_in_steps(self->mirror, false, (sn_progress){ask_to_go_on, &self->tally});
}

/* ---- Copying ---- */

/* An sn_encode_fn, which also counts each table's fingerprints. */
static seen_status encode_sector(void *context, sn_sector *sector) {
    source *self = context;
    self->sector = sector;
    SN_TRY(self->asks_store ? run_on_sector(self->mirror, read_sector, self)
                            : read_sector(self->mirror, self));
    return advance(&self->tally, sector->size);
}

/* The copy's max size may be lower than the source's. */
static seen_status fit_open_table(sn_stored *to, sn_tables *tables) {
    if (sn_open_table(tables) != NULL) {
        seen_info base;
        SN_TRY(sn_base_describe(to, SEEN_DETAIL_COUNTS, &base, NULL, NULL));
        sn_table_info *open = &tables->each[tables->count - 1];
        open->limit = sn_fitting_limit(
            &to->root, (sn_usage){.tables = tables, .base_bytes = base.bytes}, open);
    }
    return SEEN_OK;
}

/* Gives the new filter a checkpoint with the source's tables, and a log that starts there. */
static seen_status copy_tables(source *self, sn_stored *to) {
    sn_log_state state = {.at.entry = 1, .tag = to->root.id};
    for (size_t i = 0; i < self->tables.count; i++) {
        self->tables.each[i].items = 0;
    }
    SN_TRY(self->tables.count > 0 ? sn_write_checkpoint(to, &state, encode_sector, self) : SEEN_OK);
    state.tables = self->tables;
    SN_TRY(fit_open_table(to, &state.tables));
    SN_TRY(sn_log_begin(to, &state, false));
    return report(&self->tally, self->tally.total);
}

seen_status sn_mirror_copy_size(sn_set *set, uint64_t *bytes) {
    seen_info info;
    SN_TRY(set->ops->describe(set, SEEN_DETAIL_COUNTS, &info, NULL, NULL));
    *bytes = info.bytes;
    return SEEN_OK;
}

seen_status sn_mirror_copy(sn_set *set, sn_stored *to, sn_progress progress) {
    source self;
    SN_TRY(open_source(&self, set, progress));
    if (!to->root.mirrored) {
        return sn_bloom_copy_fingerprints(&self.fingerprints, to, progress);
    }
    SN_TRY(sn_base_copy(set->stored, to, (sn_progress){report_base, &self.tally}));
    self.tally.done += self.tally.base_bytes;
    return copy_tables(&self, to);
}

/* Part of a mirror would make a filter that lacks items, and does not say so. Contents that have
 * never reached the log's end are only a part too. */
static seen_status check_whole(const sn_mirror *mirror) {
    return sn_is_loaded(mirror) && mirror->read_at != 0 && mirror->formers == NULL &&
                   sn_base_is_current(mirror)
               ? SEEN_OK
               : sn_fail(SEEN_ERR_NOT_FOUND, "this handle has not loaded all of %s",
                         sn_mirror_name(mirror));
}

seen_status sn_mirror_mirror_size(sn_set *set, uint64_t *bytes) {
    sn_mirror *mirror = sn_mirror_of(set);
    sn_mirror_hold(mirror);
    *bytes = sn_tables_size(&mirror->state.tables, 0) +
             (mirror->base != NULL ? sn_base_size(mirror->base, 0) : 0);
    return sn_mirror_release(mirror, check_whole(mirror));
}

static seen_status save_held_mirror(source *self, sn_stored *to) {
    sn_mirror *mirror = self->mirror;
    SN_TRY(check_whole(mirror));
    note_tables(self);
    SN_TRY(mirror->base != NULL ? sn_base_save(mirror->base, to) : SEEN_OK);
    return copy_tables(self, to);
}

seen_status sn_mirror_copy_mirror(sn_set *set, sn_stored *to, sn_progress progress) {
    source self = {.mirror = sn_mirror_of(set), .tally.progress = progress};
    sn_mirror_hold(self.mirror);
    return sn_mirror_release(self.mirror, save_held_mirror(&self, to));
}

/* ---- Merging ---- */

seen_status sn_mirror_merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress) {
    SN_TRY(sn_match_for_merge(set->stored, into->stored, !into->stored->root.mirrored));
    source self;
    SN_TRY(open_source(&self, set, progress));
    return into->ops->merge_from_fingerprints(into, &self.fingerprints, force, progress);
}

/* One merge into a mirror. */
typedef struct merge {
    sn_mirror *mirror;
    const sn_fingerprints *from; /* NULL for a Bloom filter */
    tally tally;
    uint64_t now;

    sn_incoming incoming; /* the fingerprints that are being counted or logged */
    sn_tables merged;     /* the tables, with the counts that they will have */
} merge;

static seen_status begin_merge(sn_mirror *mirror, void *context) {
    merge *self = context;
    self->merged = mirror->state.tables;
    return sn_stored_now(mirror->set.stored, &self->now);
}

/* Counts in `merged` the incoming keys that the filter lacks. */
static seen_status count_keys(sn_mirror *mirror, void *context) {
    merge *self = context;
    SN_TRY(load_every_sector(mirror));
    sn_keep_lacking(mirror, &self->incoming);
    const sn_table_info *like = sn_table_like(&self->merged, &self->incoming.from);
    if (like == NULL && self->merged.count == SN_MAX_TABLES) {
        return sn_fail(SEEN_ERR_FULL, "the merge would give %s over %d tables",
                       sn_mirror_name(mirror), SN_MAX_TABLES);
    }
    if (like == NULL) {
        like = memcpy(&self->merged.each[self->merged.count++], &self->incoming.from, sizeof *like);
    }
    self->merged.each[like - self->merged.each].items += self->incoming.count;
    return SEEN_OK;
}

static seen_status log_keys(sn_mirror *mirror, void *context) {
    merge *self = context;
    SN_TRY(load_every_sector(mirror));
    uint64_t logged = 0;
    SN_TRY(sn_merge_keys(mirror, &self->incoming, &logged));
    sn_wake_for_checkpoint(mirror);
    return SEEN_OK;
}

/* Does the work for each sector of each table of the source. The last table goes first, so that it
 * is the one that becomes the open table of an empty filter. */
static seen_status for_each_sector(merge *self, sn_work_fn *work) {
    const sn_fingerprints *from = self->from;
    for (size_t i = from->table_count; i-- > 0;) {
        const sn_fingerprint_table *table = &from->tables[i];
        /* A table from the future would stop every worker until its time came. */
        SN_TRY(sn_check_generation(self->mirror, table->generation, self->now));
        for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
            sn_incoming *incoming = &self->incoming;
            *incoming =
                (sn_incoming){.from = {.generation = table->generation, .width = table->width}};
            SN_TRY(from->list(from, table, sector, &incoming->keys, &incoming->count));
            seen_status status =
                incoming->count > 0 ? run_on_sector(self->mirror, work, self) : SEEN_OK;
            free(incoming->keys);
            SN_TRY(status);
            SN_TRY(advance(&self->tally,
                           sn_table_stored_size(table->width, table->items) / SN_SECTORS));
        }
    }
    return SEEN_OK;
}

/* Fails if the merged tables and the present base would pass the error rate or the max size. A
 * little of the rate must be left for later items. */
static seen_status check_room(sn_mirror *mirror, void *context) {
    const merge *self = context;
    for (const sn_table_info *table = self->merged.each;
         table != self->merged.each + self->merged.count; table++) {
        sn_usage usage = sn_usage_of(mirror, self->now, table->generation);
        double rate = sn_tables_error_rate(&self->merged, table->generation);
        uint64_t bytes = sn_tables_size(&self->merged, usage.first_live) + usage.base_bytes;
        if (rate <= sn_tables_error_rate(usage.tables, table->generation)) {
            continue; /* this generation gains nothing */
        }
        if (rate + usage.base_error_rate > 0.99 * sn_generation_budget(mirror->root)) {
            return sn_fail(SEEN_ERR_FULL,
                           "the merge would overfill a table of %s, with about %" PRIu64
                           " items; forcing it raises the error rate",
                           sn_mirror_name(mirror), table->items);
        }
        if (mirror->root->max_size != 0 && bytes > mirror->root->max_size) {
            return sn_fail(SEEN_ERR_FULL, "the merge would take %s past its max size",
                           sn_mirror_name(mirror));
        }
    }
    return SEEN_OK;
}

static double merged_error_rate(const void *tables, uint64_t generation) {
    return sn_tables_error_rate(tables, generation);
}

static seen_status announce_base(sn_mirror *mirror, void *unused) {
    (void)unused;
    return sn_log_announce(mirror, (sn_log_record){.kind = SN_RECORD_BASE});
}

/* Mirrors are told even if the merge fails, since it may have changed some shards. */
static seen_status merge_base(merge *self, sn_stored *from, bool force) {
    if (self->tally.base_bytes == 0) {
        return SEEN_OK;
    }
    sn_mirror *mirror = self->mirror;
    sn_table_share tables = {merged_error_rate, &self->merged,
                             sn_tables_size(&self->merged, sn_first_live(mirror->root, self->now))};
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_base_merge(from, mirror->set.stored, tables, force,
                                            (sn_progress){report_base, &self->tally}));
    self->tally.done += self->tally.base_bytes;
    sn_failure_keep(&failure, sn_mirror_run(mirror, true, announce_base, NULL));
    return sn_failure_restore(&failure);
}

static seen_status end_merge(sn_mirror *mirror, void *unused) {
    (void)unused;
    SN_TRY(sn_log_surplus(mirror, true));
    return sn_fit_open_table(mirror);
}

/* Makes every check before anything is written. A merge that stops halfway has spent some of the
 * error rate too, so it still lowers the open table's limit. */
static seen_status run_merge(merge *self, sn_stored *from, bool force) {
    sn_mirror *mirror = self->mirror;
    SN_TRY(count_base(&self->tally, from));
    bool has_layers = self->from == NULL || self->tally.base_bytes > 0;
    SN_TRY(sn_match_for_merge(from, mirror->set.stored, has_layers));
    SN_TRY(sn_upkeep_start(mirror));
    if (self->from != NULL) {
        SN_TRY(load_in_steps(mirror, false, (sn_progress){ask_to_go_on, &self->tally}));
    }
    SN_TRY(sn_mirror_run(mirror, true, begin_merge, self));
    if (self->from != NULL && !force) {
        SN_TRY(for_each_sector(self, count_keys));
        SN_TRY(sn_mirror_run(mirror, true, check_room, self));
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, merge_base(self, from, force));
    if (failure.status == SEEN_OK && self->from != NULL) {
        sn_failure_keep(&failure, for_each_sector(self, log_keys));
    }
    sn_failure_keep(&failure, sn_mirror_run(mirror, true, end_merge, NULL));
    SN_TRY(sn_failure_restore(&failure));
    sn_outlast_staleness();
    return report(&self->tally, self->tally.total);
}

seen_status sn_mirror_merge_from_bloom(sn_set *set, struct sn_bloom *from, bool force,
                                       sn_progress progress) {
    merge self = {.mirror = sn_mirror_of(set), .tally.progress = progress};
    return run_merge(&self, from->set.stored, force);
}

seen_status sn_mirror_merge_from_fingerprints(sn_set *set, const sn_fingerprints *from, bool force,
                                              sn_progress progress) {
    merge self = {.mirror = sn_mirror_of(set), .from = from, .tally.progress = progress};
    for (size_t i = 0; i < from->table_count; i++) {
        uint64_t bytes = sn_table_stored_size(from->tables[i].width, from->tables[i].items);
        self.tally.total += force ? bytes : 2 * bytes;
    }
    return run_merge(&self, from->stored, force);
}
