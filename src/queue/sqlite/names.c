/* Keeps the index of names.h so that a batch of changes writes few pages.
 *
 * Names are random, so in a plain index each new entry of a large queue would change a page of its
 * own. Here a transaction only appends its changes to a log, as one row. Each connection keeps the
 * log in a hash table, and looks there as well as in the table `names`.
 *
 * Once the log is long enough, it is merged into `names` in the order of the prefixes, so that each
 * page takes many changes at once. The merge goes slice by slice, and each writer does a share in
 * proportion to its own changes, so no transaction is long.
 *
 * What then costs most is to search `names` for a new name, which reads a page only to find
 * nothing. So a connection that does this often keeps a bitmap of the prefixes that are there. */
#include "queue/sqlite/names.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

enum {
    CHANGE_SIZE = 12, /* in the log: the prefix, and then the id, which is negated for a removal */
    /* A merge begins once the log has one change for so many entries. It writes all of `names`, at
     * 16 bytes for each entry, so this trades 128 bytes written for each change against about 3
     * bytes of memory for each entry. */
    ENTRIES_PER_CHANGE = 8,
    SHORTEST_MERGE = 8192, /* changes */
    LONGEST_MERGE = 1 << 21,
    MERGE_PACE = 4, /* how many changes a writer merges for each that it makes */
    SLICE_BITS = 8,
    SLICES = 1 << SLICE_BITS,
    CHANGES_PER_CHAIN = 2, /* the most, on average */
    BITS_PER_ENTRY = 8,    /* at least, in a new bitmap */
    FEWEST_MAPPED = 16384, /* entries; the index of a shorter queue stays in SQLite's cache */
    ROWS_PER_MISS = 32     /* so many rows can be read in the time of one search */
};

typedef struct sn_name_change {
    int64_t id; /* negated for a removal */
    uint32_t prefix;
    uint32_t next; /* 1 + the index of the next older change in its chain, or else 0 */
} change;

/* ---- The bitmap ---- */

static void free_map(sn_prefix_map *map) {
    free(map->bits);
    *map = (sn_prefix_map){0};
}

static bool has_bit(const sn_prefix_map *map, uint32_t prefix) {
    uint32_t bit = prefix >> map->shift;
    return map->bits[bit / 8] >> bit % 8 & 1;
}

static void set_bit(sn_prefix_map *map, uint32_t prefix) {
    if (map->bits != NULL && !has_bit(map, prefix)) {
        uint32_t bit = prefix >> map->shift;
        map->bits[bit / 8] |= (uint8_t)(1 << bit % 8);
        if (--map->room == 0) {
            free_map(map);
        }
    }
}

static bool rules_out(const sn_prefix_map *map, uint32_t prefix) {
    return prefix >> (32 - SLICE_BITS) < map->slices && !has_bit(map, prefix);
}

/* The bitmap starts with the log's changes, since a merge will put those into `names`. Without
 * memory for it, the index only works more slowly. */
static void begin_map(sn_names *names) {
    uint64_t bits = UINT64_C(1) << 32;
    unsigned shift = 0;
    for (; bits / 2 >= BITS_PER_ENTRY * names->entries; bits /= 2) {
        shift++;
    }
    names->map = (sn_prefix_map){.bits = calloc(bits / 8, 1), .shift = shift, .room = bits / 4};
    for (size_t i = 0; i < names->log.count; i++) {
        set_bit(&names->map, names->log.changes[i].prefix);
    }
}

static seen_status map_row(void *context, sqlite3_stmt *row) {
    set_bit(context, (uint32_t)sqlite3_column_int(row, 0));
    return SEEN_OK;
}

/* Counts a search that found nothing. The bitmap gains a slice once such searches have cost as much
 * as it does to read one, so a connection that offers little pays nothing for it. */
static seen_status count_miss(sn_names *names) {
    sn_prefix_map *map = &names->map;
    if (map->slices == SLICES || names->entries < FEWEST_MAPPED ||
        ++map->misses < names->entries / SLICES / ROWS_PER_MISS) {
        return SEEN_OK;
    }
    if (map->bits == NULL) {
        begin_map(names);
    }
    int64_t first = (int32_t)((uint32_t)map->slices << (32 - SLICE_BITS));
    SN_TRY(sn_database_query(names->database,
                             "SELECT prefix FROM names WHERE prefix >= ? AND prefix < ?",
                             SN_VALUES(first, first + (1 << (32 - SLICE_BITS))), map_row, map));
    map->slices += map->bits != NULL;
    map->misses = 0;
    return SEEN_OK;
}

/* ---- The hash table ---- */

static void free_log(sn_name_log *log) {
    free(log->changes);
    free(log->heads);
    *log = (sn_name_log){0};
}

/* Whether the merge that is under way covers the change at `index`. */
static bool is_merging(const sn_names *names, size_t index) {
    return (int64_t)index < names->merge.changes;
}

/* Puts the change at `index` into its chain. A removal and its addition cancel out, and are both
 * left out, unless a merge covers the addition alone. */
static void link_change(sn_names *names, size_t index) {
    change *added = &names->log.changes[index];
    uint32_t *head = &names->log.heads[added->prefix >> names->log.shift];
    for (uint32_t *link = head; added->id < 0 && *link != 0;) {
        change *older = &names->log.changes[*link - 1];
        if (older->id == -added->id && is_merging(names, *link - 1) == is_merging(names, index)) {
            *link = older->next;
            return;
        }
        link = &older->next;
    }
    added->next = *head;
    *head = (uint32_t)index + 1;
}

/* Doubles the room for changes, and the number of chains. */
static seen_status grow(sn_names *names) {
    size_t capacity =
        names->log.capacity > 0 ? 2 * names->log.capacity : SLICES * CHANGES_PER_CHAIN;
    change *changes =
        capacity <= INT32_MAX ? reallocarray(names->log.changes, capacity, sizeof *changes) : NULL;
    names->log.changes = changes != NULL ? changes : names->log.changes;
    uint32_t *heads = changes != NULL ? calloc(capacity / CHANGES_PER_CHAIN, sizeof *heads) : NULL;
    if (heads == NULL) {
        return sn_out_of_memory();
    }
    free(names->log.heads);
    names->log.heads = heads;
    names->log.shift = names->log.capacity > 0 ? names->log.shift - 1 : 32 - SLICE_BITS;
    names->log.capacity = capacity;
    for (size_t i = 0; i < names->log.count; i++) {
        link_change(names, i);
    }
    return SEEN_OK;
}

static seen_status append(sn_names *names, uint32_t prefix, int64_t id) {
    SN_TRY(names->log.count == names->log.capacity ? grow(names) : SEEN_OK);
    names->log.changes[names->log.count] = (change){.id = id, .prefix = prefix};
    link_change(names, names->log.count++);
    set_bit(&names->map, prefix);
    return SEEN_OK;
}

/* ---- The log ---- */

static seen_status damaged(const sn_names *names) {
    return sn_queue_damaged(&names->database->base, "its index of names does not decode");
}

static seen_status read_merge(sn_names *names, sn_merge *merge) {
    int64_t row[4];
    SN_TRY(sn_database_get(names->database, "SELECT merged, last, changes, slices FROM name_merge",
                           SN_NO_VALUES, row, 4));
    *merge = (sn_merge){row[0], row[1], row[2], row[3]};
    return merge->changes >= 0 && merge->slices >= 0 && merge->slices < SLICES ? SEEN_OK
                                                                               : damaged(names);
}

static seen_status write_merge(sn_names *names, sn_merge merge) {
    names->merge = merge;
    return sn_database_do(names->database,
                          "UPDATE name_merge SET merged = ?, last = ?, changes = ?, slices = ?",
                          SN_VALUES(merge.merged, merge.last, merge.changes, merge.slices));
}

static seen_status read_log_row(void *context, sqlite3_stmt *row) {
    sn_names *names = context;
    const uint8_t *bytes = sqlite3_column_blob(row, 1);
    size_t size = (size_t)sqlite3_column_bytes(row, 1);
    if (sqlite3_column_int64(row, 0) - 1 != names->last_row || size % CHANGE_SIZE != 0) {
        return damaged(names);
    }
    for (size_t at = 0; at < size; at += CHANGE_SIZE) {
        int64_t id = (int64_t)sn_get(bytes + at + 4, 8);
        SN_TRY(id != INT64_MIN ? append(names, (uint32_t)sn_get(bytes + at, 4), id)
                               : damaged(names));
    }
    names->last_row++;
    names->log.written = names->log.count;
    return SEEN_OK;
}

/* Reads what other connections have added to the log. If a merge has ended, it starts afresh. */
static seen_status catch_up(sn_names *names) {
    if (names->is_current) {
        return SEEN_OK;
    }
    sn_merge merge;
    SN_TRY(read_merge(names, &merge));
    if (names->log.heads == NULL || merge.merged != names->merge.merged) {
        free_log(&names->log);
        if (merge.merged > names->last_row) {
            free_map(&names->map); /* it lacks the changes that were merged unread */
        }
        names->last_row = merge.merged;
        SN_TRY(grow(names));
    }
    names->merge = merge;
    SN_TRY(sn_database_query(
        names->database, "SELECT number, changes FROM name_log WHERE number > ? ORDER BY number",
        SN_VALUES(names->last_row), read_log_row, names));
    names->is_current = true;
    return merge.changes <= (int64_t)names->log.count && names->last_row < INT64_MAX
               ? SEEN_OK
               : damaged(names);
}

/* Appends the present transaction's changes to the log. */
static seen_status write_log_row(sn_names *names) {
    size_t size = (names->log.count - names->log.written) * CHANGE_SIZE;
    uint8_t *bytes = malloc(size);
    if (bytes == NULL) {
        return sn_out_of_memory();
    }
    for (size_t at = 0; at < size; at += CHANGE_SIZE) {
        const change *next = &names->log.changes[names->log.written + at / CHANGE_SIZE];
        sn_put(bytes + at, 4, next->prefix);
        sn_put(bytes + at + 4, 8, (uint64_t)next->id);
    }
    names->last_row++;
    sn_values values = SN_VALUES(names->last_row);
    values.blobs[0] = (seen_item){bytes, size};
    seen_status status =
        sn_database_do(names->database, "INSERT INTO name_log VALUES (?, ?)", values);
    free(bytes);
    return status;
}

/* ---- Merging ---- */

/* Applies to the table `names` those changes of one slice that the merge covers. */
static seen_status merge_slice(sn_names *names, size_t slice) {
    size_t chains = names->log.capacity / CHANGES_PER_CHAIN / SLICES;
    for (size_t chain = slice * chains; chain < (slice + 1) * chains; chain++) {
        for (uint32_t link = names->log.heads[chain]; link != 0;
             link = names->log.changes[link - 1].next) {
            const change *next = &names->log.changes[link - 1];
            if (is_merging(names, link - 1)) {
                SN_TRY(sn_database_do(names->database,
                                      next->id > 0
                                          ? "INSERT OR IGNORE INTO names VALUES (?, ?)"
                                          : "DELETE FROM names WHERE prefix = ? AND id = ?",
                                      SN_VALUES((int32_t)next->prefix, llabs(next->id))));
            }
        }
    }
    return SEEN_OK;
}

/* Deletes the rows of the log up to `last`, which every connection then notices. */
static seen_status cut_log(sn_names *names, int64_t last) {
    SN_TRY(
        sn_database_do(names->database, "DELETE FROM name_log WHERE number <= ?", SN_VALUES(last)));
    SN_TRY(write_merge(names, (sn_merge){.merged = last}));
    free_log(&names->log);
    names->is_current = false;
    return SEEN_OK;
}

/* Merges the slices that are due, for the changes that were made since the merge began. */
static seen_status go_on_merging(sn_names *names) {
    sn_merge merge = names->merge;
    int64_t since = (int64_t)names->log.count - merge.changes;
    int64_t due = (int64_t)sn_min(SLICES, (uint64_t)(since * MERGE_PACE * SLICES / merge.changes));
    if (due <= merge.slices) {
        return SEEN_OK;
    }
    for (; merge.slices < due; merge.slices++) {
        SN_TRY(merge_slice(names, (size_t)merge.slices));
    }
    return merge.slices < SLICES ? write_merge(names, merge) : cut_log(names, merge.last);
}

/* ---- The interface ---- */

typedef struct search {
    sn_candidate_fn check;
    void *context;
    bool found;
} search;

static seen_status check_row(void *context, sqlite3_stmt *row) {
    search *wanted = context;
    return wanted->found
               ? SEEN_OK
               : wanted->check(wanted->context, sqlite3_column_int64(row, 0), &wanted->found);
}

seen_status sn_names_find(sn_names *names, uint32_t prefix, sn_candidate_fn check, void *context) {
    search wanted = {check, context, false};
    SN_TRY(catch_up(names));
    for (uint32_t link = names->log.heads[prefix >> names->log.shift];
         link != 0 && !wanted.found;) {
        const change *next = &names->log.changes[link - 1];
        SN_TRY(next->prefix == prefix && next->id > 0 ? check(context, next->id, &wanted.found)
                                                      : SEEN_OK);
        link = next->next;
    }
    if (wanted.found || rules_out(&names->map, prefix)) {
        return SEEN_OK;
    }
    SN_TRY(sn_database_query(names->database, "SELECT id FROM names WHERE prefix = ?",
                             SN_VALUES((int32_t)prefix), check_row, &wanted));
    return wanted.found ? SEEN_OK : count_miss(names);
}

seen_status sn_names_add(sn_names *names, uint32_t prefix, int64_t id) {
    SN_TRY(catch_up(names));
    return append(names, prefix, id);
}

seen_status sn_names_remove(sn_names *names, uint32_t prefix, int64_t id) {
    return sn_names_add(names, prefix, -id);
}

/* The function prefix(name) in SQL. */
static void prefix_in_sql(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    const uint8_t *name = sqlite3_value_blob(arguments[0]);
    sqlite3_result_int(call, sqlite3_value_bytes(arguments[0]) >= 4 ? (int32_t)sn_get(name, 4) : 0);
}

seen_status sn_names_rebuild(sn_names *names, int64_t number) {
    if (sqlite3_create_function(names->database->connection, "prefix", 1, SQLITE_UTF8, NULL,
                                prefix_in_sql, NULL, NULL) != SQLITE_OK) {
        return sn_out_of_memory();
    }
    SN_TRY(sn_database_execute(
        names->database, "DROP TABLE IF EXISTS names; DROP TABLE IF EXISTS name_log;"
                         "DROP TABLE IF EXISTS name_merge;" SN_NAMES_SCHEMA
                         "INSERT INTO names SELECT prefix(name), id FROM entries ORDER BY 1, 2"));
    return cut_log(names, number);
}

seen_status sn_names_flush(sn_names *names, uint64_t entries) {
    names->entries = sn_min(entries, UINT32_MAX);
    if (names->log.count == names->log.written) {
        return SEEN_OK;
    }
    SN_TRY(write_log_row(names));
    if (names->merge.changes > 0) {
        return go_on_merging(names);
    }
    if (names->log.count <
        sn_min(sn_max(entries / ENTRIES_PER_CHANGE, SHORTEST_MERGE), LONGEST_MERGE)) {
        return SEEN_OK;
    }
    return write_merge(
        names, (sn_merge){names->merge.merged, names->last_row, (int64_t)names->log.count, 0});
}

void sn_names_end(sn_names *names, bool committed) {
    if (!committed) {
        free_log(&names->log);
        free_map(&names->map);
    }
    names->log.written = names->log.count;
    names->is_current = false;
}
