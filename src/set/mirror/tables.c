/* Opens tables, merges fingerprints into them, and keeps their counts and limits right.
 *
 * The writer of a record decides a table's width and limit, and the readers only take them. A new
 * table begins a new term. So of several workers that find the open table full, only the first
 * opens another, and an add that was meant for the old table is void. */
#include "set/mirror/tables.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/mirror/log.h"

sn_usage sn_usage_of(const sn_mirror *mirror, uint64_t now, uint64_t generation) {
    sn_usage usage = {.tables = &mirror->state.tables,
                      .first_live = sn_first_live(mirror->root, now)};
    if (mirror->base != NULL) {
        usage.base_error_rate = sn_base_error_rate(mirror->base, generation);
        usage.base_bytes = sn_base_size(mirror->base, now);
    }
    return usage;
}

/* ---- Counts and limits ---- */

static bool is_worth_correcting(const sn_mirror *mirror, const sn_held_table *held, bool all) {
    return held->surplus > 0 &&
           (all ||
            held->surplus > sn_find_table(&mirror->state.tables, held->info.id)->items / 1024);
}

/* Returns NULL if no table has such a surplus. */
static const sn_held_table *table_with_surplus(const sn_mirror *mirror, bool all) {
    for (size_t i = 0; mirror->stage == SN_MIRRORING && i < mirror->contents->table_count; i++) {
        if (is_worth_correcting(mirror, &mirror->contents->tables[i], all)) {
            return &mirror->contents->tables[i];
        }
    }
    return NULL;
}

static bool should_recount(const sn_mirror *mirror) {
    return mirror->stage == SN_MIRRORING && mirror->is_writable && mirror->contents->must_recount &&
           mirror->contents->loaded_count == SN_SECTORS;
}

/* Gives a record for the first table whose count is too low, or one with no shortfall. Counting a
 * sector merges its recent changes, and so changes the contents. */
static seen_status find_shortfall(sn_mirror *mirror, sn_log_record *record) {
    *record = (sn_log_record){.kind = SN_RECORD_RECOUNT};
    for (size_t i = 0; i < mirror->state.tables.count && record->shortfall == 0; i++) {
        const sn_table_info *info = &mirror->state.tables.each[i];
        sn_table *table = sn_held_table_of(mirror->contents, info->id)->table;
        uint64_t items = 0;
        for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
            uint64_t count = 0;
            sn_begin_change(mirror);
            seen_status status = sn_table_sector_bytes(table, sector, &(seen_item){0}, &count);
            if (status != SEEN_OK) {
                sn_discard_contents(mirror);
            }
            sn_end_change(mirror);
            SN_TRY(status);
            items += count;
        }
        record->table_id = info->id;
        record->shortfall = items - sn_min(items, info->items);
    }
    return SEEN_OK;
}

/* A recount begins a new term, so of several workers that find one shortfall only the first counts.
 */
static seen_status add_uncounted_items(sn_mirror *mirror) {
    for (int round = 0;; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        sn_log_record record;
        SN_TRY(find_shortfall(mirror, &record));
        if (record.shortfall == 0) {
            break;
        }
        SN_TRY(sn_log_append(mirror, record));
    }
    sn_begin_change(mirror);
    mirror->contents->must_recount = false;
    sn_end_change(mirror);
    return SEEN_OK;
}

bool sn_has_surplus(const sn_mirror *mirror, bool all) {
    return table_with_surplus(mirror, all) != NULL || (all && should_recount(mirror));
}

seen_status sn_log_surplus(sn_mirror *mirror, bool all) {
    const sn_held_table *held;
    for (int round = 0; (held = table_with_surplus(mirror, all)) != NULL; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        SN_TRY(sn_log_append(mirror, (sn_log_record){.kind = SN_RECORD_COUNT,
                                                     .table_id = held->info.id,
                                                     .surplus = held->surplus}));
    }
    return all && should_recount(mirror) ? add_uncounted_items(mirror) : SEEN_OK;
}

bool sn_limit_is_too_high(const sn_mirror *mirror) {
    const sn_table_info *open = sn_open_table(&mirror->state.tables);
    if (open == NULL || !mirror->is_writable) {
        return false;
    }
    sn_root unbounded = *mirror->root;
    unbounded.max_size = 0;
    uint64_t limit = sn_fitting_limit(&unbounded, sn_usage_of(mirror, 0, open->generation), open);
    return limit + limit / 1024 + 1 < open->limit;
}

seen_status sn_fit_open_table(sn_mirror *mirror) {
    uint64_t now;
    SN_TRY(sn_stored_now(mirror->set.stored, &now));
    for (int round = 0;; round++) {
        const sn_table_info *open = sn_open_table(&mirror->state.tables);
        if (open == NULL) {
            return SEEN_OK;
        }
        uint64_t limit =
            sn_fitting_limit(mirror->root, sn_usage_of(mirror, now, open->generation), open);
        if (limit >= open->limit) {
            return SEEN_OK;
        }
        SN_TRY(sn_log_limit_rounds(mirror, round));
        SN_TRY(sn_log_append(
            mirror,
            (sn_log_record){.kind = SN_RECORD_LIMIT, .table_id = open->id, .limit = limit}));
    }
}

/* ---- Opening tables ---- */

/* A worker whose clock is a little behind must not open a table of a past generation. */
static uint64_t present_generation(const sn_mirror *mirror, uint64_t now) {
    uint64_t generation = sn_generation_at(mirror->root, now);
    for (size_t i = 0; i < mirror->state.tables.count; i++) {
        generation = sn_max(generation, mirror->state.tables.each[i].generation);
    }
    return generation;
}

static bool is_too_early(const sn_root *root, uint64_t generation, uint64_t now) {
    return root->window_ms != 0 &&
           sn_generation_start(root, generation) > now + sn_skew_tolerance(root);
}

seen_status sn_check_generation(const sn_mirror *mirror, uint64_t generation, uint64_t now) {
    const sn_root *root = mirror->root;
    if (is_too_early(root, generation, now)) {
        /* The thread may only have stalled since it read the clock. */
        SN_TRY(sn_stored_now(mirror->set.stored, &now));
    }
    if (is_too_early(root, generation, now)) {
        return sn_fail(SEEN_ERR_IO,
                       "clock skew: a table was written at a time %" PRIu64
                       " ms ahead of the clock for %s, whose window tolerates %" PRIu64 " ms",
                       sn_generation_start(root, generation) - now, sn_mirror_name(mirror),
                       sn_skew_tolerance(root));
    }
    return SEEN_OK;
}

bool sn_can_add(const sn_mirror *mirror, uint64_t now) {
    const sn_table_info *open = sn_open_table(&mirror->state.tables);
    return open != NULL && sn_room_in(open) > 0 &&
           open->generation >= sn_generation_at(mirror->root, now) &&
           !is_too_early(mirror->root, open->generation, now);
}

/* Appends the record for a new table, which also drops the tables that have expired. */
static seen_status add_table(sn_mirror *mirror, const sn_table_info *table, uint64_t first_live) {
    sn_log_record record = {.kind = SN_RECORD_TABLE,
                            .term = mirror->state.at.term,
                            .tag = mirror->last_tag + 1,
                            .first_live = first_live,
                            .generation = table->generation,
                            .width = table->width,
                            .limit = table->limit};
    if (sn_record_is_void(&mirror->state, &record)) {
        return sn_fail(SEEN_ERR_FULL, "%s is full: it has %d tables", sn_mirror_name(mirror),
                       SN_MAX_TABLES);
    }
    return sn_log_append(mirror, record);
}

static seen_status fail_full(const sn_mirror *mirror) {
    if (mirror->root->max_size == 0) {
        return sn_fail(SEEN_ERR_FULL,
                       "%s is full: at its error rate, more items would need fingerprints of over "
                       "%d bits",
                       sn_mirror_name(mirror), SN_MAX_WIDTH);
    }
    return sn_fail(SEEN_ERR_FULL,
                   "%s is full: it has reached its max size of %" PRIu64
                   " bytes; `seen copy --max-size` makes a copy with a larger one",
                   sn_mirror_name(mirror), mirror->root->max_size);
}

/* A table that the max size has stopped can take more once other tables have shrunk. Without this,
 * each round of forgets would be followed by one more tiny table. */
static uint64_t raised_limit(const sn_mirror *mirror, sn_usage usage, sn_table_info open) {
    sn_root unbounded = *mirror->root;
    unbounded.max_size = 0;
    open.limit = UINT64_MAX;
    uint64_t limit = sn_fitting_limit(mirror->root, usage, &open);
    return limit < sn_fitting_limit(&unbounded, usage, &open) ? limit : 0;
}

seen_status sn_make_room(sn_mirror *mirror, uint64_t now) {
    uint64_t generation = present_generation(mirror, now);
    SN_TRY(sn_check_generation(mirror, generation, now));
    if (is_too_early(mirror->root, generation, now)) {
        return SEEN_OK; /* the caller's reading of the clock is old */
    }
    if (sn_has_surplus(mirror, true)) {
        return sn_log_surplus(mirror, true);
    }
    sn_usage usage = sn_usage_of(mirror, now, generation);
    const sn_table_info *open = sn_open_table(&mirror->state.tables);
    uint64_t limit =
        open != NULL && open->generation == generation ? raised_limit(mirror, usage, *open) : 0;
    if (open != NULL && limit > open->items) {
        return sn_log_append(
            mirror, (sn_log_record){.kind = SN_RECORD_LIMIT, .table_id = open->id, .limit = limit});
    }
    sn_table_info next = sn_next_table(mirror->root, usage, generation);
    if (next.limit == 0) {
        /* Items may have been forgotten or cleared since the log was read. */
        uint64_t entry = mirror->state.at.entry;
        SN_TRY(sn_log_read(mirror));
        return mirror->state.at.entry == entry ? fail_full(mirror) : SEEN_OK;
    }
    if (mirror->base != NULL && mirror->root->window_ms != 0) {
        /* Expired layers only take room, and whoever opens the next table tries again. */
        (void)sn_base_expire(mirror->set.stored, now);
    }
    return add_table(mirror, &next, usage.first_live);
}

/* ---- Merging fingerprints ---- */

/* Moves the keys that the filter lacks to the front, and returns their count. A table can tell only
 * if its fingerprints are no wider than the keys'. `count` is at most SN_RECORD_KEYS. */
static size_t keep_lacking(const sn_contents *contents, const sn_table_info *from, uint64_t *keys,
                           size_t count) {
    for (size_t table = 0; table < contents->table_count; table++) {
        const sn_held_table *held = &contents->tables[table];
        if (held->info.generation == from->generation && held->info.width <= from->width) {
            bool found[SN_RECORD_KEYS];
            sn_table_find(held->table, keys, count, found);
            size_t kept = 0;
            for (size_t i = 0; i < count; i++) {
                keys[kept] = keys[i];
                kept += !found[i];
            }
            count = kept;
        }
    }
    return count;
}

void sn_keep_lacking(const sn_mirror *mirror, sn_incoming *incoming) {
    size_t kept = 0;
    for (size_t at = 0; at < incoming->count; at += SN_RECORD_KEYS) {
        uint64_t *keys = incoming->keys + at;
        size_t lacking = keep_lacking(mirror->contents, &incoming->from, keys,
                                      sn_min(incoming->count - at, SN_RECORD_KEYS));
        memmove(incoming->keys + kept, keys, lacking * sizeof *keys);
        kept += lacking;
    }
    incoming->count = kept;
}

/* The new table is closed, unless the next add would have to open one of its generation anyway. */
static seen_status add_table_like(sn_mirror *mirror, const sn_table_info *like, uint64_t now) {
    sn_table_info table = {.generation = like->generation, .width = like->width};
    const sn_table_info *open = sn_open_table(&mirror->state.tables);
    sn_usage usage = sn_usage_of(mirror, now, table.generation);
    if (table.generation == present_generation(mirror, now) &&
        (open == NULL || open->generation < table.generation)) {
        table.limit = UINT64_MAX;
        table.limit = sn_fitting_limit(mirror->root, usage, &table);
    }
    return add_table(mirror, &table, usage.first_live);
}

/* Logs at most one record's worth of keys. */
static seen_status merge_some(sn_mirror *mirror, const sn_incoming *incoming, uint64_t *keys,
                              size_t count, uint64_t *logged) {
    const sn_table_info *from = &incoming->from;
    for (int round = 0;; round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        uint64_t now;
        SN_TRY(sn_stored_now(mirror->set.stored, &now));
        count = keep_lacking(mirror->contents, from, keys, count);
        bool is_healing = incoming->drop_forgotten != NULL;
        if (is_healing) {
            SN_TRY(
                incoming->drop_forgotten(incoming->context, (unsigned)from->width, keys, &count));
        }
        if (count == 0 || from->generation < sn_first_live(mirror->root, now)) {
            return SEEN_OK;
        }
        const sn_table_info *table = sn_table_like(&mirror->state.tables, from);
        if (table == NULL) {
            SN_TRY(add_table_like(mirror, from, now));
            continue;
        }
        mirror->own.changes_when_absent = mirror->changes;
        SN_TRY(sn_log_append(mirror,
                             (sn_log_record){.kind = SN_RECORD_MERGE,
                                             .guard = is_healing ? sn_guard(&mirror->state) : 0,
                                             .table_id = table->id,
                                             .width = table->width,
                                             .keys = keys,
                                             .count = count}));
        if (mirror->own.fate == SN_APPLIED) {
            *logged += count;
            return SEEN_OK;
        }
    }
}

seen_status sn_merge_keys(sn_mirror *mirror, sn_incoming *incoming, uint64_t *logged) {
    sn_keep_lacking(mirror, incoming);
    for (size_t at = 0; at < incoming->count; at += SN_RECORD_KEYS) {
        SN_TRY(merge_some(mirror, incoming, incoming->keys + at,
                          sn_min(incoming->count - at, SN_RECORD_KEYS), logged));
    }
    return SEEN_OK;
}
