/* Keeps a mirror's tables in step with the log's records, and turns their sectors into bytes and
 * back; see contents.h. */
#include "set/mirror/contents.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

static seen_status make_room(sn_keys *list, size_t more) {
    if (list->room - list->count < more) {
        size_t room = list->count + sn_max(more, list->count / 2 + 4);
        uint64_t *grown = realloc(list->keys, room * sizeof *grown);
        if (grown == NULL) {
            return sn_out_of_memory();
        }
        list->keys = grown;
        list->room = room;
    }
    return SEEN_OK;
}

seen_status sn_keys_append(sn_keys *list, const uint64_t *keys, size_t count) {
    if (count > 0) {
        SN_TRY(make_room(list, count));
        memcpy(list->keys + list->count, keys, count * sizeof *keys);
        list->count += count;
    }
    return SEEN_OK;
}

/* ---- The versions that the log has named ---- */

static uint64_t key_of_version(uint64_t group, sn_version version) {
    return (uint64_t)version.term << 48 ^ (version.entry * SN_GROUPS + group);
}

static seen_status note_named(sn_contents *contents, uint64_t group, sn_position saved) {
    uint64_t key = key_of_version(group, sn_version_at(saved));
    bool is_needed = contents->loaded_count < SN_SECTORS && saved.entry >= contents->start.entry;
    return is_needed ? sn_keys_append(&contents->named, &key, 1) : SEEN_OK;
}

bool sn_was_named(const sn_contents *contents, const sn_sector *sector) {
    uint64_t key = key_of_version(sector->index % SN_GROUPS, sector->version);
    bool was_named = false;
    for (size_t i = 0; i < contents->named.count; i++) {
        was_named |= contents->named.keys[i] == key;
    }
    return was_named;
}

/* ---- Tables ---- */

sn_held_table *sn_held_table_of(sn_contents *contents, uint64_t id) {
    for (size_t i = contents->table_count; i-- > 0;) {
        if (contents->tables[i].info.id == id) {
            return &contents->tables[i];
        }
    }
    return NULL;
}

static void free_table(sn_held_table *held) {
    for (size_t sector = 0; held->waiting != NULL && sector < SN_SECTORS; sector++) {
        free(held->waiting[sector].keys);
    }
    free(held->waiting);
    sn_table_free(held->table);
    sn_table_free(held->owed);
}

static seen_status add_table(sn_contents *contents, const sn_table_info *info) {
    sn_table *table = sn_table_new((unsigned)info->width);
    if (table == NULL) {
        return sn_out_of_memory();
    }
    contents->tables[contents->table_count++] = (sn_held_table){
        .info = {.id = info->id, .generation = info->generation, .width = info->width},
        .table = table};
    return SEEN_OK;
}

static void mark_all_loaded(sn_contents *contents) {
    memset(contents->is_loaded, true, sizeof contents->is_loaded);
    contents->loaded_count = SN_SECTORS;
}

/* Frees the tables that the state no longer has, and makes those that are new. If no table is left
 * from before, the checkpoint has nothing more to tell, and every sector counts as loaded. */
static seen_status match_tables(sn_contents *contents, const sn_tables *tables) {
    size_t kept = 0;
    for (size_t i = 0; i < contents->table_count; i++) {
        if (sn_find_table(tables, contents->tables[i].info.id) != NULL) {
            contents->tables[kept++] = contents->tables[i];
        } else {
            contents->owed_count -= contents->tables[i].owed_count;
            free_table(&contents->tables[i]);
        }
    }
    contents->table_count = kept;
    if (kept == 0) {
        mark_all_loaded(contents);
    }
    for (size_t i = 0; i < tables->count; i++) {
        if (sn_held_table_of(contents, tables->each[i].id) == NULL) {
            SN_TRY(add_table(contents, &tables->each[i]));
        }
    }
    return SEEN_OK;
}

seen_status sn_contents_new(const sn_log_state *state, sn_contents **contents) {
    sn_contents *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->start = state->at;
    fresh->removal_before = state->last_removal;
    if (state->tables.count == 0) { /* then the log from here on has every item */
        mark_all_loaded(fresh);
    }
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < state->tables.count && status == SEEN_OK; i++) {
        status = add_table(fresh, &state->tables.each[i]);
    }
    for (unsigned group = 0; group < SN_GROUPS && status == SEEN_OK; group++) {
        status = note_named(fresh, group, state->saved[group]);
    }
    if (status != SEEN_OK) {
        sn_contents_free(fresh);
        return status;
    }
    *contents = fresh;
    return SEEN_OK;
}

void sn_contents_free(sn_contents *contents) {
    if (contents == NULL) {
        return;
    }
    for (size_t i = 0; i < contents->table_count; i++) {
        free_table(&contents->tables[i]);
    }
    for (size_t i = 0; i < contents->removal_count; i++) {
        free(contents->removals[i].forgotten.keys);
    }
    free(contents->removals);
    free(contents->named.keys);
    free(contents);
}

void sn_contents_find(const sn_contents *contents, uint64_t first_live, const uint64_t *keys,
                      size_t count, bool *found) {
    bool is_first = true;
    for (size_t i = 0; i < contents->table_count; i++) {
        const sn_held_table *held = &contents->tables[i];
        if (held->info.generation < first_live) {
            continue;
        }
        bool in_table[SN_RECORD_KEYS];
        sn_table_find(held->table, keys, count, is_first ? found : in_table);
        for (size_t key = 0; !is_first && key < count; key++) {
            found[key] |= in_table[key];
        }
        is_first = false;
    }
    if (is_first) {
        memset(found, false, count);
    }
}

/* ---- Wins that are owed ---- */

bool sn_is_owed(const sn_held_table *held, uint64_t key) {
    bool found = false;
    if (held->owed_count > 0) {
        sn_table_find(held->owed, &key, 1, &found);
    }
    return found;
}

seen_status sn_set_owed(sn_contents *contents, sn_held_table *held, uint64_t key, bool is_owed) {
    if (sn_is_owed(held, key) == is_owed) {
        return SEEN_OK;
    }
    if (held->owed == NULL && (held->owed = sn_table_new((unsigned)held->info.width)) == NULL) {
        return sn_out_of_memory();
    }
    contents->owed_count -= held->owed_count;
    held->owed_count = is_owed ? held->owed_count + 1 : held->owed_count - 1;
    contents->owed_count += held->owed_count;
    return sn_table_put(held->owed, &key, 1, is_owed);
}

/* ---- Changes ---- */

/* A change that waits is its key, with this in place of the sector's number if it is an add. */
#define WAITING_ADD (UINT64_C(1) << 56)

static seen_status keep_waiting(sn_held_table *held, uint64_t key, bool present) {
    if (held->waiting == NULL && (held->waiting = calloc(SN_SECTORS, sizeof(sn_keys))) == NULL) {
        return sn_out_of_memory();
    }
    sn_keys *changes = &held->waiting[sn_sector_of(key)];
    SN_TRY(make_room(changes, 1));
    changes->keys[changes->count++] = key % WAITING_ADD + (present ? WAITING_ADD : 0);
    return SEEN_OK;
}

static seen_status put_keys(const sn_contents *contents, sn_held_table *held,
                            const sn_log_record *record, bool present) {
    if (contents->loaded_count == SN_SECTORS) {
        return sn_table_put(held->table, record->keys, record->count, present);
    }
    for (const uint64_t *key = record->keys; key != record->keys + record->count; key++) {
        SN_TRY(contents->is_loaded[sn_sector_of(*key)] ? sn_table_put(held->table, key, 1, present)
                                                       : keep_waiting(held, *key, present));
    }
    return SEEN_OK;
}

static seen_status forget_keys(sn_contents *contents, sn_held_table *held,
                               const sn_log_record *record) {
    for (size_t i = 0; held->owed_count > 0 && i < record->count; i++) {
        SN_TRY(sn_set_owed(contents, held, record->keys[i], false));
    }
    return put_keys(contents, held, record, false);
}

/* Replays the changes that wait for a sector, in runs of adds and of removals. */
static seen_status replay_waiting(sn_held_table *held, unsigned sector) {
    if (held->waiting == NULL) {
        return SEEN_OK;
    }
    sn_keys *changes = &held->waiting[sector];
    for (size_t first = 0, end = 0; first < changes->count; first = end) {
        bool present = changes->keys[first] >= WAITING_ADD;
        for (; end < changes->count && (changes->keys[end] >= WAITING_ADD) == present; end++) {
            changes->keys[end] = changes->keys[end] % WAITING_ADD + sector * WAITING_ADD;
        }
        SN_TRY(sn_table_put(held->table, changes->keys + first, end - first, present));
    }
    free(changes->keys);
    *changes = (sn_keys){0};
    return SEEN_OK;
}

static size_t size_of_removal(const sn_kept_removal *kept) {
    return 2 * sizeof *kept + kept->forgotten.count * sizeof(uint64_t);
}

/* Keeps the removals within a bound, by dropping the older half of them whenever they pass it. */
static void drop_old_removals(sn_contents *contents) {
    enum {
        MAX_REMOVAL_BYTES = 16 << 20
    };
    if (contents->removal_bytes <= MAX_REMOVAL_BYTES) {
        return;
    }
    size_t dropped = 0;
    for (; contents->removal_bytes > MAX_REMOVAL_BYTES / 2; dropped++) {
        sn_kept_removal *oldest = &contents->removals[dropped];
        contents->removal_before = oldest->removal;
        contents->removal_bytes -= size_of_removal(oldest);
        free(oldest->forgotten.keys);
    }
    contents->removal_count -= dropped;
    memmove(contents->removals, contents->removals + dropped,
            contents->removal_count * sizeof *contents->removals);
}

static seen_status keep_removal(sn_contents *contents, sn_removal removal,
                                const sn_log_record *record) {
    sn_kept_removal *all = realloc(contents->removals, (contents->removal_count + 1) * sizeof *all);
    if (all == NULL) {
        return sn_out_of_memory();
    }
    contents->removals = all;
    sn_kept_removal *kept = &all[contents->removal_count++];
    *kept = (sn_kept_removal){.removal = removal, .is_clear = record->kind == SN_RECORD_CLEAR};
    SN_TRY(sn_keys_append(&kept->forgotten, record->keys, record->count));
    contents->removal_bytes += size_of_removal(kept);
    drop_old_removals(contents);
    return SEEN_OK;
}

seen_status sn_contents_apply(sn_contents *contents, const sn_log_state *after,
                              const sn_log_record *record) {
    switch (record->kind) {
    case SN_RECORD_ADD:
        return put_keys(contents, sn_held_table_of(contents, sn_open_table(&after->tables)->id),
                        record, true);
    case SN_RECORD_MERGE:
        return put_keys(contents, sn_held_table_of(contents, record->table_id), record, true);
    case SN_RECORD_FORGET:
        for (size_t i = 0; i < contents->table_count; i++) {
            SN_TRY(forget_keys(contents, &contents->tables[i], record));
        }
        return keep_removal(contents, after->last_removal, record);
    case SN_RECORD_CLEAR:
        SN_TRY(match_tables(contents, &after->tables));
        return keep_removal(contents, after->last_removal, record);
    case SN_RECORD_TABLE:
        return match_tables(contents, &after->tables);
    case SN_RECORD_SAVED:
        return note_named(contents, record->group, record->saved);
    default:
        return SEEN_OK;
    }
}

/* ---- Sectors ----
 *
 * A stored sector is a byte with the sector's number, and then a part for each table that has
 * fingerprints in it. A part is a head with the table's id, generation and width and the size of
 * its list, and then that list. */

enum {
    PART_HEAD_SIZE = 8 + 8 + 1 + 8
};

static uint8_t *write_part(uint8_t *part, const sn_table_info *info, seen_item list) {
    sn_put(part, 8, info->id);
    sn_put(part + 8, 8, info->generation);
    part[16] = (uint8_t)info->width;
    sn_put(part + 17, 8, list.size);
    memcpy(part + PART_HEAD_SIZE, list.data, list.size);
    return part + PART_HEAD_SIZE + list.size;
}

/* Sectors differ little in size, so with its size rounded up, a buffer fits the next sector too. */
static seen_status resize_buffer(sn_sector *sector) {
    uint64_t step = 1;
    while (step < sector->size / 16) {
        step *= 2;
    }
    uint8_t *bytes = realloc(sector->bytes, sn_divide_up(sector->size, step) * step);
    if (bytes == NULL) {
        return sn_out_of_memory();
    }
    sector->bytes = bytes;
    return SEEN_OK;
}

seen_status sn_contents_encode(sn_contents *contents, sn_tables *tables, sn_sector *sector) {
    const sn_table_info *infos[SN_MAX_TABLES];
    seen_item lists[SN_MAX_TABLES];
    size_t parts = 0;
    sector->size = 1;
    for (size_t i = 0; i < (tables != NULL ? tables->count : contents->table_count); i++) {
        sn_held_table *held =
            tables != NULL ? sn_held_table_of(contents, tables->each[i].id) : &contents->tables[i];
        uint64_t count = 0;
        if (held != NULL) {
            SN_TRY(sn_table_sector_bytes(held->table, sector->index, &lists[parts], &count));
        }
        if (count > 0) {
            infos[parts] = &held->info;
            sector->size += PART_HEAD_SIZE + lists[parts++].size;
        }
        if (tables != NULL) {
            tables->each[i].items += count;
        }
    }
    SN_TRY(resize_buffer(sector));
    uint8_t *at = sector->bytes;
    *at++ = (uint8_t)sector->index;
    for (size_t i = 0; i < parts; i++) {
        at = write_part(at, infos[i], lists[i]);
    }
    return SEEN_OK;
}

static seen_status load_part(sn_contents *contents, unsigned sector, const sn_table_info *info,
                             seen_item list, sn_tables *adopted) {
    if (info->width < SN_MIN_WIDTH || info->width > SN_MAX_WIDTH) {
        return SEEN_ERR_FORMAT;
    }
    if (adopted != NULL && adopted->count < SN_MAX_TABLES &&
        sn_held_table_of(contents, info->id) == NULL) {
        SN_TRY(add_table(contents, info));
        adopted->each[adopted->count++] = *info;
    }
    sn_held_table *held = sn_held_table_of(contents, info->id);
    if (held == NULL) {
        return SEEN_OK;
    }
    return held->info.width == info->width ? sn_table_load_sector(held->table, sector, list)
                                           : SEEN_ERR_FORMAT;
}

static seen_status load_parts(sn_contents *contents, unsigned sector, seen_item bytes,
                              sn_tables *adopted) {
    const uint8_t *at = bytes.data;
    const uint8_t *end = at + bytes.size;
    if (*at++ != sector) {
        return SEEN_ERR_FORMAT;
    }
    while (at != end) {
        if (end - at < PART_HEAD_SIZE || sn_get(at + 17, 8) > (size_t)(end - at - PART_HEAD_SIZE)) {
            return SEEN_ERR_FORMAT;
        }
        sn_table_info info = {
            .id = sn_get(at, 8), .generation = sn_get(at + 8, 8), .width = at[16]};
        seen_item list = {at + PART_HEAD_SIZE, sn_get(at + 17, 8)};
        SN_TRY(load_part(contents, sector, &info, list, adopted));
        at += PART_HEAD_SIZE + list.size;
    }
    return SEEN_OK;
}

void sn_contents_unload(sn_contents *contents, unsigned sector) {
    for (size_t i = 0; i < contents->table_count; i++) {
        (void)sn_table_load_sector(contents->tables[i].table, sector, (seen_item){0});
    }
    contents->loaded_count -= contents->is_loaded[sector];
    contents->is_loaded[sector] = false;
}

seen_status sn_contents_load(sn_contents *contents, unsigned sector, seen_item bytes,
                             sn_tables *adopted) {
    seen_status status = bytes.size > 0 ? load_parts(contents, sector, bytes, adopted) : SEEN_OK;
    if (status == SEEN_ERR_FORMAT) {
        sn_contents_unload(contents, sector);
    }
    SN_TRY(status);
    for (size_t i = 0; i < contents->table_count; i++) {
        SN_TRY(replay_waiting(&contents->tables[i], sector));
    }
    contents->loaded_count += !contents->is_loaded[sector];
    contents->is_loaded[sector] = true;
    return SEEN_OK;
}
