/* Keeps each table as a plain array of flags. The library only says which records are void, and
 * which tables there are. */
#include "truth.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/hash.h"
#include "core/schedule.h"
#include "scheduler.h"

enum {
    MAX_TABLES = 512,  /* in one run */
    USUAL_TABLES = 12, /* at once, with no window; merges and rollbacks make most of them */
    /* No two items agree in so many top bits of their keys, and no table's width is less. */
    DISTINCT_BITS = 24
};

typedef struct table {
    uint64_t id;
    bool has[ITEMS];
} table;

history histories[ITEMS];
sn_log_state true_state;
bool sectors_may_be_ahead;
static sn_log_state saved_state;
static uint64_t saved_at;
static table tables[MAX_TABLES], saved_tables[MAX_TABLES];
static size_t table_count, saved_count;
static const sn_root *filter;
static uint64_t keys[ITEMS];
static struct {
    sn_position at;
    uint64_t tag;
} entries[MAX_ENTRIES];

/* ---- Items ---- */

seen_item item_at(size_t item) {
    static uint32_t numbers[ITEMS];
    numbers[item] = (uint32_t)item;
    return (seen_item){&numbers[item], sizeof *numbers};
}

uint64_t key_of(size_t item) {
    return keys[item];
}

static size_t item_with(uint64_t key) {
    for (size_t item = 0; item < ITEMS; item++) {
        if ((keys[item] ^ key) >> (64 - DISTINCT_BITS) == 0) {
            return item;
        }
    }
    violation("a record has a key that no one has given");
    return 0;
}

void truth_reset(const sn_root *root) {
    filter = root;
    true_state = (sn_log_state){.at.entry = 1, .tag = root->id};
    table_count = 0;
    sectors_may_be_ahead = false;
    for (size_t item = 0; item < ITEMS; item++) {
        seen_item bytes = item_at(item);
        sn_hash hash;
        (void)sn_hash_items(SEEN_TYPE_TEXT, &bytes, 1, &hash, &(seen_answer){0});
        keys[item] = hash.place;
        histories[item].count = 0;
    }
}

/* ---- Tables ---- */

static bool *flags_of(uint64_t id) {
    for (size_t i = table_count; i-- > 0;) {
        if (tables[i].id == id) {
            return tables[i].has;
        }
    }
    if (table_count == MAX_TABLES) {
        abort();
    }
    tables[table_count] = (table){.id = id};
    return tables[table_count++].has;
}

uint64_t true_count(size_t index) {
    const bool *has = flags_of(true_state.tables.each[index].id);
    uint64_t count = 0;
    for (size_t item = 0; item < ITEMS; item++) {
        count += has[item];
    }
    return count;
}

static uint64_t expiry_of(size_t item) {
    uint64_t expires = 0;
    for (size_t i = 0; i < true_state.tables.count; i++) {
        const sn_table_info *info = &true_state.tables.each[i];
        if (flags_of(info->id)[item]) {
            expires = sn_max(expires, sn_generation_expiry(filter, info->generation));
        }
    }
    return expires;
}

/* ---- Changes ---- */

static change *note(size_t item, cause why, int handle) {
    history *past = &histories[item];
    if (past->count == MAX_CHANGES) {
        abort();
    }
    past->changes[past->count] = (change){.at = moment(),
                                          .cause = why,
                                          .handle = handle,
                                          .entry = true_state.at.entry,
                                          .expires = expiry_of(item)};
    return &past->changes[past->count++];
}

static void note_where_changed(cause why) {
    for (size_t item = 0; item < ITEMS; item++) {
        const history *past = &histories[item];
        if (past->count > 0 && past->changes[past->count - 1].expires != expiry_of(item)) {
            (void)note(item, why, -1);
        }
    }
}

static void put_keys(const sn_log_record *record, uint64_t id, cause why, int handle) {
    for (size_t i = 0; i < record->count; i++) {
        size_t item = item_with(record->keys[i]);
        bool *has = &flags_of(id)[item];
        bool is_win = why == BY_ADD && !*has;
        *has = true;
        note(item, why, handle)->is_win = is_win;
    }
}

static void forget_keys(const sn_log_record *record, cause why, int handle) {
    for (size_t i = 0; i < record->count; i++) {
        size_t item = item_with(record->keys[i]);
        for (size_t at = 0; at < table_count; at++) {
            tables[at].has[item] = false;
        }
        (void)note(item, why, handle);
    }
}

static void trace_record(int handle, const sn_log_record *record, bool is_void) {
    static const char *const kinds[] = {"",       "add",   "merge", "forget", "clear",
                                        "table",  "limit", "count", "fence",  "base",
                                        "repair", "turn",  "saved", "recount"};
    char items[400] = "";
    size_t size = 0;
    for (size_t i = 0; i < record->count && size + 16 < sizeof items; i++) {
        size += (size_t)snprintf(items + size, 16, " item %zu,", item_with(record->keys[i]));
    }
    trace("ENTRY %" PRIu64 " of handle %d, term %" PRIu64 ": %s%s%s%s", true_state.at.entry, handle,
          record->term, is_void ? "void " : "", record->guard != 0 ? "guarded " : "",
          kinds[record->kind], items);
}

/* A table's limit holds only if its count is never too low. */
static void check_count(uint64_t id, bool was_added_to) {
    const sn_table_info *info = sn_find_table(&true_state.tables, id);
    uint64_t count = true_count((size_t)(info - true_state.tables.each));
    if (!sectors_may_be_ahead && (count > info->items || (was_added_to && count > info->limit))) {
        violation("a table of %" PRIu64 " items has a count of %" PRIu64 " and a limit of %" PRIu64,
                  count, info->items, info->limit);
    }
}

static void count_void_record(const sn_log_record *record) {
    const sn_table_info *open = sn_open_table(&true_state.tables);
    if (record->kind == SN_RECORD_ADD && open != NULL && sn_room_in(open) < record->count) {
        tally("adds that lose a race for a table's room");
    } else if (record->guard != 0 && record->term == true_state.at.term) {
        tally("heals that lose a race with a forget");
    }
}

/* `open` is the open table from before the record, or all zeros. */
static void take_effect(int handle, const sn_log_record *record, sn_table_info open) {
    bool is_healing = record->guard != 0;
    bool was_full = open.limit != 0 && sn_room_in(&open) == 0;
    switch (record->kind) {
    case SN_RECORD_ADD:
        put_keys(record, open.id, BY_ADD, handle);
        check_count(open.id, true);
        break;
    case SN_RECORD_MERGE:
        tally(is_healing ? "records that put items back" : "records that merge items");
        put_keys(record, record->table_id, is_healing ? BY_PUTTING_BACK : BY_MERGE, handle);
        break;
    case SN_RECORD_FORGET:
        tally(is_healing ? "forgets that are done again" : "forgets");
        forget_keys(record, is_healing ? BY_FORGETTING_AGAIN : BY_FORGET, handle);
        break;
    case SN_RECORD_CLEAR:
        tally("clears");
        for (size_t item = 0; item < ITEMS; item++) {
            (void)note(item, BY_CLEAR, handle);
        }
        break;
    case SN_RECORD_TABLE:
        tally(was_full ? "tables that follow a full table" : "other tables");
        note_where_changed(BY_EXPIRY);
        if (filter->window_ms == 0 && true_state.tables.count > USUAL_TABLES) {
            violation("the filter has far more tables than its items need");
        }
        break;
    case SN_RECORD_LIMIT:
        tally(record->limit > open.limit ? "limits that rise" : "limits that fall");
        break;
    case SN_RECORD_COUNT:
        check_count(record->table_id, false);
        break;
    case SN_RECORD_RECOUNT:
        tally("recounts");
        break;
    case SN_RECORD_SAVED:
        if (record->saved.entry >= true_state.at.entry ||
            memcmp(&record->saved, &entries[record->saved.entry].at, sizeof record->saved) != 0) {
            violation("handle %d has named a version of a log that was rolled back", handle);
        }
        break;
    default:
        break;
    }
}

void truth_apply(int handle, seen_item bytes) {
    static uint64_t record_keys[SN_RECORD_KEYS];
    sn_log_record record;
    if (!sn_record_decode(bytes.data, bytes.size, record_keys, &record)) {
        abort();
    }
    bool is_void = sn_record_is_void(&true_state, &record);
    const sn_table_info *open = sn_open_table(&true_state.tables);
    sn_table_info open_before = open != NULL ? *open : (sn_table_info){0};
    sn_state_advance(&true_state, &record, bytes.size);
    entries[true_state.at.entry].at = true_state.at;
    entries[true_state.at.entry].tag = record.tag;
    if (tracing) {
        trace_record(handle, &record, is_void);
    }
    if (is_void) {
        count_void_record(&record);
    } else {
        take_effect(handle, &record, open_before);
    }
}

/* ---- Rollbacks ---- */

void truth_save(void) {
    saved_state = true_state;
    saved_count = table_count;
    memcpy(saved_tables, tables, table_count * sizeof *tables);
    saved_at = moment();
}

void truth_roll_back(void) {
    true_state = saved_state;
    table_count = saved_count;
    memcpy(tables, saved_tables, table_count * sizeof *tables);
    for (size_t item = 0; item < ITEMS; item++) {
        history *past = &histories[item];
        bool is_touched = false;
        for (size_t i = past->count; i-- > 0 && past->changes[i].at > saved_at;) {
            change *lost = &past->changes[i];
            lost->lost_at = lost->lost_at != 0 ? lost->lost_at : moment();
            is_touched = true;
        }
        if (is_touched) {
            (void)note(item, BY_ROLLBACK, -1);
        }
    }
}

bool is_in_log(const sn_log_state *state) {
    return state->at.entry <= true_state.at.entry && entries[state->at.entry].tag == state->tag;
}
