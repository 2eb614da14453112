/* Heals a filter after a rollback or a repair, by comparing the mirror's *former* contents with
 * those that it now loads. That goes a few sectors at a time, and the former's are freed as it
 * goes, so it needs little memory.
 *
 * An item that only the former has was either lost, or has been removed on purpose since. To put
 * back a removed item would keep it from ever being fetched again, which is worse than to fetch a
 * lost item twice. So an item is put back only if no forget or clear that is new to the former can
 * have removed it. The forgets that the former knows, and that the log has lost, are logged again.
 */
#include "set/mirror/heal.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/tables.h"
#include "util/system.h"

enum {
    STEP_BYTES = 4 << 20, /* of the sectors that are compared at once */
    CLOCK_SLACK_MS = 5000 /* more than the clocks of two hosts should differ by */
};

typedef struct healing {
    sn_mirror *mirror;
    sn_former *former;
    uint64_t *former_tags; /* those of the removals that the former knows, sorted */
    size_t former_tag_count;

    /* What has been removed since the gap, as of the removal at the entry `removed_as_of`. */
    uint64_t removed_as_of;
    bool all_removed; /* there was a clear, or the log no longer tells what was removed */
    sn_keys removed;  /* sorted */
} healing;

static int compare_numbers(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void sort_keys(sn_keys *list) {
    if (list->count > 0) {
        qsort(list->keys, list->count, sizeof *list->keys, compare_numbers);
    }
}

/* Whether the sorted numbers have one from `least` to `most`. */
static bool has_in_range(const uint64_t *sorted, size_t count, uint64_t least, uint64_t most) {
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = first + (end - first) / 2;
        *(sorted[middle] < least ? &first : &end) = middle + (sorted[middle] < least);
    }
    return first < count && sorted[first] <= most;
}

/* Gives the tags of the removals that the contents know, sorted. The caller frees them. */
static seen_status list_tags(const sn_contents *contents, uint64_t **tags, size_t *count) {
    *count = contents->removal_count + 1;
    *tags = malloc(*count * sizeof **tags);
    if (*tags == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < contents->removal_count; i++) {
        (*tags)[i] = contents->removals[i].removal.tag;
    }
    (*tags)[contents->removal_count] = contents->removal_before.tag;
    qsort(*tags, *count, sizeof **tags, compare_numbers);
    return SEEN_OK;
}

static void count_rollback(const healing *self) {
    self->mirror->rollbacks += !self->former->is_counted;
    self->former->is_counted = true;
}

/* ---- What has been removed since the gap ---- */

/* A removal that the former does not know came after the gap, if its entry is above the last
 * removal that the former has dropped. A rollback uses the numbers of entries again, so a recent
 * time counts too. */
static bool is_since_gap(const healing *self, sn_removal removal) {
    const sn_contents *former = self->former->contents;
    if (removal.entry == 0 ||
        has_in_range(self->former_tags, self->former_tag_count, removal.tag, removal.tag)) {
        return false;
    }
    return removal.entry > former->removal_before.entry ||
           removal.time + CLOCK_SLACK_MS > self->former->read_time;
}

static seen_status update_removed(healing *self) {
    const sn_contents *contents = self->mirror->contents;
    uint64_t last = self->mirror->state.last_removal.entry;
    if (last == self->removed_as_of) {
        return SEEN_OK;
    }
    /* A removal that is no longer among the kept may have been missed. */
    self->all_removed |= contents->removal_before.entry > self->removed_as_of &&
                         is_since_gap(self, contents->removal_before);
    for (size_t i = 0; i < contents->removal_count; i++) {
        const sn_kept_removal *kept = &contents->removals[i];
        if (kept->removal.entry > self->removed_as_of && is_since_gap(self, kept->removal)) {
            self->all_removed |= kept->is_clear;
            SN_TRY(sn_keys_append(&self->removed, kept->forgotten.keys, kept->forgotten.count));
        }
    }
    sort_keys(&self->removed);
    self->removed_as_of = last;
    return SEEN_OK;
}

/* The `drop_forgotten` of an sn_incoming. */
static seen_status drop_removed(void *context, unsigned width, uint64_t *keys, size_t *count) {
    healing *self = context;
    SN_TRY(update_removed(self));
    size_t kept = 0;
    for (size_t i = 0; i < *count && !self->all_removed; i++) {
        uint64_t least = sn_fingerprint(keys[i], width);
        uint64_t most = least | ~sn_fingerprint(UINT64_MAX, width);
        keys[kept] = keys[i];
        kept += !has_in_range(self->removed.keys, self->removed.count, least, most);
    }
    *count = kept;
    return SEEN_OK;
}

/* ---- Forgets that were lost ---- */

/* Lists the keys of the former's forgets that the log has lost, in the sectors from `first` up to
 * `end`, unless the former has had them added again since. */
static seen_status list_lost_forgets(const healing *self, unsigned first, unsigned end,
                                     sn_keys *lost) {
    const sn_contents *former = self->former->contents;
    const sn_contents *contents = self->mirror->contents;
    uint64_t *tags;
    size_t tag_count;
    SN_TRY(list_tags(contents, &tags, &tag_count));
    /* A repair may have gone back to sectors that are older than a forget before the log's start.
     */
    bool was_repaired = self->mirror->state.repairs > self->former->repairs;
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < former->removal_count; i++) {
        const sn_kept_removal *kept = &former->removals[i];
        bool is_lost = kept->removal.entry > contents->removal_before.entry
                           ? !has_in_range(tags, tag_count, kept->removal.tag, kept->removal.tag)
                           : was_repaired;
        for (size_t at = 0; is_lost && at < kept->forgotten.count && status == SEEN_OK; at++) {
            const uint64_t *key = &kept->forgotten.keys[at];
            bool is_present = true;
            if (sn_sector_of(*key) >= first && sn_sector_of(*key) < end) {
                sn_contents_find(former, 0, key, 1, &is_present);
            }
            status = is_present ? SEEN_OK : sn_keys_append(lost, key, 1);
        }
    }
    free(tags);
    return status;
}

/* A key that came twice in a record would be taken off its table's count twice. */
static void drop_duplicates(sn_keys *list) {
    size_t kept = 0;
    sort_keys(list);
    for (size_t i = 0; i < list->count; i++) {
        list->keys[kept] = list->keys[i];
        kept += kept == 0 || list->keys[kept - 1] != list->keys[i];
    }
    list->count = kept;
}

/* Another worker may have forgotten a key again already, and it may have been won since. */
static seen_status forget_again(healing *self, uint64_t *keys, size_t count) {
    sn_mirror *mirror = self->mirror;
    for (int round = 0;; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        SN_TRY(drop_removed(self, SN_MAX_WIDTH, keys, &count));
        if (count == 0) {
            return SEEN_OK;
        }
        SN_TRY(sn_log_append(mirror, (sn_log_record){.kind = SN_RECORD_FORGET,
                                                     .guard = sn_guard(&mirror->state),
                                                     .time = sn_unix_ms(),
                                                     .width = SN_MAX_WIDTH,
                                                     .keys = keys,
                                                     .count = count}));
        if (mirror->own.fate == SN_APPLIED) {
            return SEEN_OK;
        }
    }
}

/* ---- Items that were lost ---- */

static seen_status list_sectors(sn_table *table, unsigned first, unsigned end, sn_keys *all) {
    for (unsigned sector = first; sector < end; sector++) {
        uint64_t *keys;
        size_t count;
        SN_TRY(sn_table_list_sector(table, sector, &keys, &count));
        seen_status status = sn_keys_append(all, keys, count);
        free(keys);
        SN_TRY(status);
    }
    return SEEN_OK;
}

static seen_status put_back(healing *self, sn_held_table *from, unsigned first, unsigned end) {
    sn_keys all = {0};
    uint64_t logged = 0;
    seen_status status = list_sectors(from->table, first, end, &all);
    if (status == SEEN_OK) {
        sn_incoming incoming = {from->info, all.keys, all.count, drop_removed, self};
        status = sn_merge_keys(self->mirror, &incoming, &logged);
    } else { /* memory has run out, and the former's table can now only be freed */
        self->former->next_sector = SN_SECTORS;
        count_rollback(self);
    }
    free(all.keys);
    if (logged > 0) {
        count_rollback(self);
    }
    return status;
}

/* ---- From step to step ---- */

/* A sector that the store has lost is no error if the former can stand in for it. A former cannot
 * if it may put nothing back, if it has not read as far as the log's start, or if it has applied a
 * clear, which may have been lost. */
static seen_status load_for_healing(healing *self, unsigned first, unsigned end,
                                    const sn_keys *lost_forgets) {
    sn_mirror *mirror = self->mirror;
    sn_contents *former = self->former->contents;
    SN_TRY(update_removed(self));
    bool can_stand_in = !self->all_removed && self->former->entry >= mirror->contents->start.entry;
    for (size_t i = 0; i < former->removal_count; i++) {
        const sn_kept_removal *kept = &former->removals[i];
        can_stand_in &= !kept->is_clear || kept->removal.entry <= mirror->contents->start.entry;
    }
    sn_load load = {0};
    for (unsigned sector = first; sector < end; sector++) {
        load.wanted[sector] = former->is_loaded[sector];
        load.may_be_lost[sector] = former->is_loaded[sector] && can_stand_in;
    }
    for (size_t i = 0; i < lost_forgets->count; i++) {
        load.wanted[sn_sector_of(lost_forgets->keys[i])] = true;
    }
    seen_status status = sn_load_sectors(mirror, &load);
    if (memchr(load.was_lost, true, SN_SECTORS) != NULL) {
        count_rollback(self);
    }
    return status;
}

static seen_status heal_sectors(healing *self, unsigned first, unsigned end,
                                sn_keys *lost_forgets) {
    sn_contents *former = self->former->contents;
    SN_TRY(list_lost_forgets(self, first, end, lost_forgets));
    drop_duplicates(lost_forgets);
    SN_TRY(load_for_healing(self, first, end, lost_forgets));
    for (size_t at = 0; at < lost_forgets->count; at += SN_RECORD_KEYS) {
        SN_TRY(forget_again(self, lost_forgets->keys + at,
                            sn_min(lost_forgets->count - at, SN_RECORD_KEYS)));
    }
    /* The last table is the first to be made again, so that it is the open table again. */
    for (size_t i = former->table_count; i-- > 0;) {
        SN_TRY(put_back(self, &former->tables[i], first, end));
    }
    for (unsigned sector = first; sector < end; sector++) {
        sn_contents_unload(former, sector);
    }
    return sn_log_read(self->mirror);
}

/* The items that only a stray version has were not put back, since they seemed to be there. So the
 * mirrors that met no gap must load again too. One record is enough to tell them. */
static seen_status announce_strays(const healing *self) {
    sn_mirror *mirror = self->mirror;
    const sn_former *former = self->former;
    return mirror->contents->has_stray && former->was_rolled_back &&
                   mirror->state.repairs <= former->repairs
               ? sn_log_announce(mirror, (sn_log_record){.kind = SN_RECORD_REPAIR})
               : SEEN_OK;
}

static seen_status heal_from_former(healing *self) {
    sn_former *former = self->former;
    SN_TRY(list_tags(former->contents, &self->former_tags, &self->former_tag_count));
    uint64_t sector_bytes = sn_tables_size(&self->mirror->state.tables, 0) / SN_SECTORS + 1;
    unsigned step = (unsigned)sn_min(STEP_BYTES / sector_bytes + 1, SN_SECTORS / 8);
    while (former->next_sector < SN_SECTORS) {
        unsigned end = (unsigned)sn_min(former->next_sector + step, SN_SECTORS);
        sn_keys lost_forgets = {0};
        seen_status status = heal_sectors(self, former->next_sector, end, &lost_forgets);
        free(lost_forgets.keys);
        SN_TRY(status);
        former->next_sector = end;
    }
    SN_TRY(sn_log_surplus(self->mirror, true));
    SN_TRY(sn_fit_open_table(self->mirror));
    return announce_strays(self);
}

static void free_latest_former(sn_mirror *mirror) {
    sn_former *former = mirror->formers;
    mirror->formers = former->next;
    sn_contents_free(former->contents);
    free(former);
}

seen_status sn_heal(sn_mirror *mirror) {
    const sn_stored *stored = mirror->set.stored;
    if (mirror->formers != NULL && stored->before_healing != NULL) {
        stored->before_healing(stored->healing_context);
    }
    while (mirror->formers != NULL) {
        healing self = {.mirror = mirror, .former = mirror->formers};
        seen_status status = heal_from_former(&self);
        free(self.former_tags);
        free(self.removed.keys);
        SN_TRY(status);
        free_latest_former(mirror);
    }
    return SEEN_OK;
}

void sn_free_formers(sn_mirror *mirror) {
    while (mirror->formers != NULL) {
        free_latest_former(mirror);
    }
}
