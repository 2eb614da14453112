/* The states, records and sectors of a mirrored filter, as a mirror applies them to its contents.
 * Whatever a store gives is either refused, or leaves a state and sectors that can be stored and
 * read back. The input is a list of steps, each with a byte for its kind, a byte for its size, and
 * then its bytes. */
#include "fuzz.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/hash.h"
#include "set/mirror/contents.h"

enum {
    STEP_STATE,       /* edits the stored state, and starts new contents there */
    STEP_RECORD,      /* applies the bytes as they are */
    STEP_TERM_RECORD, /* gives the record the state's term first, so that it may count */
    STEP_SECTOR,      /* loads a sector */
    STEP_ADOPT,       /* likewise, as a repair does */
    STEP_KINDS
};

static sn_log_state state;
static sn_contents *contents;

/* The tables are a state's last part, so an edit's place counts from the end. The first byte says
 * how many tables there are. */
static void start_at_edited_state(const uint8_t *edits, size_t size) {
    uint8_t bytes[SN_MAX_STATE_SIZE];
    sn_log_state edited = state;
    edited.tables.count = size > 0 ? edits[0] % (SN_MAX_TABLES + 1) : state.tables.count;
    size_t end = sn_state_encode(&edited, bytes) - 8;
    for (size_t at = 1; at + 3 <= size; at += 3) {
        bytes[end - 1 - sn_get(edits + at, 2) % end] = edits[at + 2];
    }
    sn_put(bytes + end, 8, sn_checksum(bytes, end));
    if (sn_state_decode(bytes, end + 8, &edited)) {
        state = edited;
        sn_contents_free(contents);
        assert(sn_contents_new(&state, &contents) == SEEN_OK);
    }
}

/* An add or a merge must leave its keys in the loaded sectors, and a forget must take them out. */
static void check_keys(const sn_log_record *record) {
    bool found[SN_RECORD_KEYS];
    sn_contents_find(contents, 0, record->keys, record->count, found);
    for (size_t i = 0; i < record->count; i++) {
        assert(found[i] == (contents->is_loaded[sn_sector_of(record->keys[i])] &&
                            record->kind != SN_RECORD_FORGET));
    }
}

static void apply_record(const uint8_t *bytes, size_t size) {
    static uint64_t keys[SN_RECORD_KEYS];
    static uint8_t encoded[SN_MAX_RECORD_SIZE];
    sn_log_record record;
    if (!sn_record_decode(bytes, size, keys, &record)) {
        return;
    }
    assert(sn_record_encode(&record, encoded) == size);
    assert(record.count > 0 || memcmp(encoded, bytes, size) == 0);
    bool counts = !sn_record_is_void(&state, &record);
    sn_state_advance(&state, &record, size);
    if (counts) {
        assert(sn_contents_apply(contents, &state, &record) == SEEN_OK);
        check_keys(&record);
    }
    sn_log_state decoded;
    assert(sn_state_decode(encoded, sn_state_encode(&state, encoded), &decoded));
    assert(contents->table_count == state.tables.count);
}

static void load_sector(seen_item bytes, bool adopts) {
    unsigned index = bytes.size > 0 ? *(const uint8_t *)bytes.data : 0;
    sn_contents_unload(contents, index);
    sn_tables adopted = state.tables;
    seen_status status = sn_contents_load(contents, index, bytes, adopts ? &adopted : NULL);
    assert(status == (contents->is_loaded[index] ? SEEN_OK : SEEN_ERR_FORMAT));
    for (size_t i = 0; adopted.count > state.tables.count && i < adopted.count; i++) {
        adopted.each[i].limit = 0;
    }
    state.tables = adopted;
}

static void check_sector_comes_back(uint32_t index) {
    sn_sector first = {.index = index};
    sn_sector second = {.index = index};
    assert(sn_contents_encode(contents, NULL, &first) == SEEN_OK);
    sn_contents_unload(contents, index);
    assert(sn_contents_load(contents, index, (seen_item){first.bytes, first.size}, NULL) ==
           SEEN_OK);
    assert(sn_contents_encode(contents, NULL, &second) == SEEN_OK);
    assert(first.size == second.size && memcmp(first.bytes, second.bytes, first.size) == 0);
    free(first.bytes);
    free(second.bytes);
}

/* Each step gets an allocation of its own, so that a read past its end is caught. */
static void take_step(unsigned kind, const uint8_t *data, size_t size) {
    uint8_t *bytes = malloc(sn_max(size, 1));
    assert(bytes != NULL);
    memcpy(bytes, data, size);
    if (kind == STEP_TERM_RECORD && size >= 5) {
        sn_put(bytes + 1, 4, state.at.term);
    }
    if (kind == STEP_STATE) {
        start_at_edited_state(bytes, size);
    } else if (kind == STEP_RECORD || kind == STEP_TERM_RECORD) {
        apply_record(bytes, size);
    } else {
        load_sector((seen_item){bytes, size}, kind == STEP_ADOPT);
    }
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum {
        CHECKED_SECTORS = 4
    };
    state = (sn_log_state){.tables = {1, {{.width = SN_MIN_WIDTH, .limit = 1000}}}};
    assert(sn_contents_new(&state, &contents) == SEEN_OK);
    for (size_t at = 0; at + 2 <= size; at += 2 + (size_t)data[at + 1]) {
        take_step(data[at] % STEP_KINDS, data + at + 2, sn_min(data[at + 1], size - at - 2));
    }
    for (uint32_t index = 0; index < CHECKED_SECTORS; index++) {
        if (contents->is_loaded[index]) {
            check_sector_comes_back(index);
        }
    }
    sn_contents_free(contents);
    return 0;
}
