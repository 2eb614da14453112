/* Encodes and decodes records and states, and works out what each record does to the state. What is
 * decoded comes from a store, and is not trusted. */
#include "set/mirror/record.h"

#include "core/bytes.h"

/* ---- The bytes of a state ---- */

enum {
    TABLE_NUMBERS = 5,
    /* Up to its tables, a state is stored as it is declared: a row of 8-byte numbers. */
    STATE_HEAD_SIZE = offsetof(sn_log_state, tables)
};

_Static_assert(STATE_HEAD_SIZE == 8 * (14 + 3 * SN_GROUPS), "docs/format.md lists the numbers");
_Static_assert(sizeof(sn_table_info) == (size_t)8 * TABLE_NUMBERS, "and those of a table too");

/* Copies 8-byte numbers from memory to their stored form, or back. */
static void convert_numbers(void *to, const void *from, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t number = sn_get((const uint8_t *)from + at, 8);
        memcpy((uint8_t *)to + at, &number, 8);
    }
}

size_t sn_state_encode(const sn_log_state *state, uint8_t bytes[SN_MAX_STATE_SIZE]) {
    size_t size = STATE_HEAD_SIZE + state->tables.count * sizeof(sn_table_info);
    convert_numbers(bytes, state, STATE_HEAD_SIZE);
    convert_numbers(bytes + STATE_HEAD_SIZE, state->tables.each, size - STATE_HEAD_SIZE);
    sn_put(bytes + size, 8, sn_checksum(bytes, size));
    return size + 8;
}

static bool is_width(uint64_t width) {
    return width >= SN_MIN_WIDTH && width <= SN_MAX_WIDTH;
}

static bool tables_are_valid(const sn_tables *tables) {
    for (size_t i = 0; i < tables->count; i++) {
        const sn_table_info *table = &tables->each[i];
        bool may_be_open = i + 1 == tables->count;
        if (!is_width(table->width) || (table->limit != 0 && !may_be_open) ||
            sn_find_table(tables, table->id) != table) {
            return false;
        }
    }
    return true;
}

bool sn_state_decode(const uint8_t *bytes, size_t size, sn_log_state *state) {
    if (size < STATE_HEAD_SIZE + 8) {
        return false;
    }
    size -= 8;
    size_t tables_size = size - STATE_HEAD_SIZE;
    if (tables_size % sizeof(sn_table_info) != 0 || tables_size > sizeof state->tables.each ||
        sn_get(bytes + size, 8) != sn_checksum(bytes, size)) {
        return false;
    }
    convert_numbers(state, bytes, STATE_HEAD_SIZE);
    convert_numbers(state->tables.each, bytes + STATE_HEAD_SIZE, tables_size);
    state->tables.count = tables_size / sizeof(sn_table_info);
    return state->at.term <= UINT32_MAX && tables_are_valid(&state->tables);
}

unsigned sn_oldest_group(const sn_log_state *state) {
    unsigned oldest = 0;
    for (unsigned group = 1; group < SN_GROUPS; group++) {
        if (state->saved[group].entry < state->saved[oldest].entry) {
            oldest = group;
        }
    }
    return oldest;
}

/* ---- The bytes of a record ----
 *
 * A record is its kind, its term and its tag, and then the 8-byte numbers of its kind. A record
 * with keys ends in their width, and each key's fingerprint in as few whole bytes as hold it. */

enum {
    HEAD_SIZE = 1 + 4 + 8,
    MAX_NUMBERS = 6
};

typedef struct layout {
    bool has_keys;
    size_t numbers[MAX_NUMBERS + 1]; /* the offsets of their fields, followed by 0 */
} layout;

#define AT(field) offsetof(sn_log_record, field)

static const layout layouts[] = {
    [SN_RECORD_ADD] = {true, {0}},
    [SN_RECORD_MERGE] = {true, {AT(guard), AT(table_id)}},
    [SN_RECORD_FORGET] = {true, {AT(guard), AT(time)}},
    [SN_RECORD_CLEAR] = {false, {AT(time)}},
    [SN_RECORD_TABLE] = {false, {AT(first_live), AT(generation), AT(width), AT(limit)}},
    [SN_RECORD_LIMIT] = {false, {AT(table_id), AT(limit)}},
    [SN_RECORD_COUNT] = {false, {AT(table_id), AT(surplus)}},
    [SN_RECORD_RECOUNT] = {false, {AT(table_id), AT(shortfall)}},
    [SN_RECORD_FENCE] = {false, {0}},
    [SN_RECORD_BASE] = {false, {0}},
    [SN_RECORD_REPAIR] = {false, {0}},
    [SN_RECORD_TURN] = {false, {AT(time), AT(wait_ms), AT(turns)}},
    [SN_RECORD_SAVED] = {
        false,
        {AT(time), AT(wait_ms), AT(group), AT(saved.term), AT(saved.entry), AT(saved.offset)}}};

size_t sn_record_encode(const sn_log_record *record, uint8_t bytes[SN_MAX_RECORD_SIZE]) {
    bytes[0] = (uint8_t)record->kind;
    sn_put(bytes + 1, 4, record->term);
    sn_put(bytes + 5, 8, record->tag);
    uint8_t *at = bytes + HEAD_SIZE;
    const layout *form = &layouts[record->kind];
    for (const size_t *field = form->numbers; *field != 0; field++, at += 8) {
        convert_numbers(at, (const uint8_t *)record + *field, 8);
    }
    if (form->has_keys) {
        unsigned width = (unsigned)record->width;
        *at++ = (uint8_t)width;
        /* Writing all 8 bytes is quicker, and the next key overwrites those that are not needed. */
        for (size_t i = 0; i < record->count; i++, at += sn_divide_up(width, 8)) {
            sn_put(at, 8, sn_fingerprint(record->keys[i], width));
        }
    }
    return (size_t)(at - bytes);
}

static bool decode_keys(const uint8_t *at, const uint8_t *end, uint64_t keys[SN_RECORD_KEYS],
                        sn_log_record *record) {
    if (at == end || !is_width(*at)) {
        return false;
    }
    record->width = *at++;
    size_t key_size = sn_divide_up(record->width, 8);
    record->keys = keys;
    record->count = (size_t)(end - at) / key_size;
    if (record->count > SN_RECORD_KEYS || record->count * key_size != (size_t)(end - at)) {
        return false;
    }
    /* The 8 bytes that end with a key lie in the record, since its head comes first. */
    for (size_t i = 0; i < record->count; i++) {
        at += key_size;
        keys[i] = sn_get(at - 8, 8) << (64 - 8 * key_size);
    }
    return true;
}

bool sn_record_decode(const uint8_t *bytes, size_t size, uint64_t keys[SN_RECORD_KEYS],
                      sn_log_record *record) {
    if (size < HEAD_SIZE || bytes[0] < SN_RECORD_ADD || bytes[0] > SN_RECORD_RECOUNT) {
        return false;
    }
    *record = (sn_log_record){.kind = (sn_record_kind)bytes[0],
                              .term = sn_get(bytes + 1, 4),
                              .tag = sn_get(bytes + 5, 8)};
    const uint8_t *at = bytes + HEAD_SIZE;
    const uint8_t *end = bytes + size;
    const layout *form = &layouts[record->kind];
    for (const size_t *field = form->numbers; *field != 0; field++, at += 8) {
        if (end - at < 8) {
            return false;
        }
        convert_numbers((uint8_t *)record + *field, at, 8);
    }
    if (form->has_keys) {
        return decode_keys(at, end, keys, record);
    }
    return at == end && record->group < SN_GROUPS &&
           (record->kind != SN_RECORD_TABLE || is_width(record->width));
}

/* ---- What a record does ---- */

static size_t count_live_tables(const sn_tables *tables, uint64_t first_live) {
    size_t count = 0;
    for (size_t i = 0; i < tables->count; i++) {
        count += tables->each[i].generation >= first_live;
    }
    return count;
}

bool sn_record_is_void(const sn_log_state *state, const sn_log_record *record) {
    if (record->term != state->at.term ||
        (record->guard != 0 && record->guard != sn_guard(state))) {
        return true;
    }
    const sn_table_info *table;
    switch (record->kind) {
    case SN_RECORD_ADD:
        table = sn_open_table(&state->tables);
        return table == NULL || table->width != record->width || sn_room_in(table) < record->count;
    case SN_RECORD_MERGE:
        table = sn_find_table(&state->tables, record->table_id);
        return table == NULL || table->width != record->width;
    case SN_RECORD_FORGET:
        return record->width != SN_MAX_WIDTH;
    case SN_RECORD_TABLE:
        return count_live_tables(&state->tables, record->first_live) == SN_MAX_TABLES ||
               sn_find_table(&state->tables, record->tag) != NULL;
    case SN_RECORD_LIMIT:
        table = sn_open_table(&state->tables);
        return table == NULL || table->id != record->table_id;
    case SN_RECORD_COUNT:
    case SN_RECORD_RECOUNT:
        return sn_find_table(&state->tables, record->table_id) == NULL;
    case SN_RECORD_TURN:
        return record->turns != state->turns;
    default:
        return false;
    }
}

static void drop_tables(sn_log_state *state, uint64_t first_live) {
    sn_tables *tables = &state->tables;
    size_t kept = 0;
    for (size_t i = 0; i < tables->count; i++) {
        if (tables->each[i].generation >= first_live) {
            tables->each[kept++] = tables->each[i];
        } else {
            state->dropped_at = state->at.entry;
        }
    }
    tables->count = kept;
}

/* The open table stays the last. */
static void add_table(sn_tables *tables, const sn_log_record *record) {
    bool has_open_table = sn_open_table(tables) != NULL;
    sn_table_info *added = &tables->each[tables->count++];
    if (has_open_table && record->limit == 0) {
        added[0] = added[-1];
        added--;
    } else if (has_open_table) {
        added[-1].limit = 0;
    }
    *added = (sn_table_info){.id = record->tag,
                             .generation = record->generation,
                             .width = record->width,
                             .limit = record->limit};
}

/* Gives the table that a record names, which is known to be there. */
static sn_table_info *named_table(sn_tables *tables, const sn_log_record *record) {
    return &tables->each[sn_find_table(tables, record->table_id) - tables->each];
}

static void begin_term(sn_log_state *state) {
    state->at.term = (uint32_t)(state->at.term + 1);
}

static void note_turn(sn_log_state *state, const sn_log_record *record, bool is_taken) {
    state->turn_is_taken = is_taken;
    state->turn_time = record->time;
    state->turn_wait_ms = record->wait_ms;
}

static void apply(sn_log_state *state, const sn_log_record *record) {
    sn_tables *tables = &state->tables;
    sn_removal removal = {state->at.entry, record->tag, record->time};
    sn_table_info *table;
    switch (record->kind) {
    case SN_RECORD_ADD:
        tables->each[tables->count - 1].items += record->count;
        break;
    case SN_RECORD_MERGE:
        named_table(tables, record)->items += record->count;
        break;
    case SN_RECORD_FORGET:
        state->last_removal = removal;
        break;
    case SN_RECORD_CLEAR:
        state->last_removal = removal;
        state->dropped_at = state->at.entry;
        tables->count = 0;
        begin_term(state);
        break;
    case SN_RECORD_TABLE:
        drop_tables(state, record->first_live);
        add_table(tables, record);
        begin_term(state);
        break;
    case SN_RECORD_LIMIT:
        named_table(tables, record)->limit = record->limit;
        begin_term(state);
        break;
    case SN_RECORD_COUNT:
        table = named_table(tables, record);
        table->items -= sn_min(table->items, record->surplus);
        break;
    case SN_RECORD_RECOUNT:
        named_table(tables, record)->items += record->shortfall;
        begin_term(state);
        break;
    case SN_RECORD_FENCE:
        begin_term(state);
        break;
    case SN_RECORD_BASE:
        state->base_changes++;
        break;
    case SN_RECORD_REPAIR:
        state->repairs++;
        break;
    case SN_RECORD_TURN:
        state->turns++;
        note_turn(state, record, true);
        break;
    case SN_RECORD_SAVED:
        note_turn(state, record, false);
        if (record->saved.entry > state->saved[record->group].entry) {
            state->saved[record->group] = record->saved;
        }
        break;
    }
}

void sn_state_advance(sn_log_state *state, const sn_log_record *record, size_t size) {
    enum {
        ENTRY_OVERHEAD = 16 /* about what a store takes for an entry, beyond its record */
    };
    bool is_void = sn_record_is_void(state, record);
    state->at.entry++;
    state->at.offset += size + ENTRY_OVERHEAD;
    state->tag = record->tag;
    if (!is_void) {
        apply(state, record);
    }
}
