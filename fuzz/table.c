/* A sector of a table of fingerprints. Bytes that load are the very bytes that their fingerprints
 * would be stored as, and they still give the right answers after merges. The input is a byte that
 * chooses the width and the CPU's variant, and then a stored form. Few inputs are long and valid,
 * so the input is also taken as keys, whose stored form is loaded with one bit flipped. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "set/mirror/table/table.h"

static sn_table *make_table(uint8_t choice) {
    unsigned width = SN_MIN_WIDTH + choice / 2 % (SN_MAX_WIDTH - SN_MIN_WIDTH + 1);
    sn_table *table = choice % 2 != 0 ? sn_table_new_portable(width) : sn_table_new(width);
    assert(table != NULL);
    return table;
}

static seen_item stored_form(sn_table *table, uint64_t *count) {
    seen_item bytes;
    assert(sn_table_sector_bytes(table, 0, &bytes, count) == SEEN_OK);
    return bytes;
}

static void assert_stored_as(sn_table *table, seen_item expected, uint64_t expected_count) {
    uint64_t count;
    seen_item bytes = stored_form(table, &count);
    assert(count == expected_count && bytes.size == expected.size);
    assert(memcmp(bytes.data, expected.data, bytes.size) == 0);
}

static void check_loaded(sn_table *table, uint8_t choice, seen_item form) {
    uint64_t *keys;
    size_t count;
    assert(sn_table_list_sector(table, 0, &keys, &count) == SEEN_OK);
    sn_table *twin = make_table(choice ^ 1);
    assert(sn_table_put(twin, keys, count, true) == SEEN_OK);
    assert_stored_as(twin, form, count);
    sn_table_free(twin);

    size_t removed = count / 3;
    uint64_t left;
    assert(sn_table_put(table, keys, removed, false) == SEEN_OK);
    (void)stored_form(table, &left);
    assert(left == count - removed);
    bool *found = malloc(count + 1);
    assert(found != NULL);
    sn_table_find(table, keys, count, found);
    for (size_t i = 0; i < count; i++) {
        assert(sn_sector_of(keys[i]) == 0 && (i == 0 || keys[i - 1] < keys[i]));
        assert(found[i] == (i >= removed));
    }
    assert(sn_table_put(table, keys, count, true) == SEEN_OK);
    assert_stored_as(table, form, count);
    free(found);
    free(keys);
}

static bool check_form(uint8_t choice, seen_item form) {
    sn_table *table = make_table(choice);
    seen_status status = sn_table_load_sector(table, 0, form);
    if (status == SEEN_OK) {
        check_loaded(table, choice, form);
    } else {
        assert(status == SEEN_ERR_FORMAT && strstr(seen_last_error(), "damaged") != NULL);
    }
    sn_table_free(table);
    return status == SEEN_OK;
}

static void check_as_keys(uint8_t choice, const uint8_t *data, size_t size) {
    sn_table *table = make_table(choice);
    uint64_t key = 0;
    for (size_t i = 0; i < size; i++) {
        key = (key >> 8 | (uint64_t)data[i] << 48);
        assert(sn_table_put(table, &key, 1, true) == SEEN_OK);
    }
    uint64_t count;
    seen_item form = stored_form(table, &count);
    assert(check_form(choice, form));
    uint8_t *flipped = malloc(form.size);
    assert(flipped != NULL);
    memcpy(flipped, form.data, form.size);
    size_t bit = (key >> 32) % (form.size * 8);
    flipped[bit / 8] ^= (uint8_t)(1U << bit % 8);
    (void)check_form(choice, (seen_item){flipped, form.size});
    free(flipped);
    sn_table_free(table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > 1) {
        (void)check_form(data[0], (seen_item){data + 1, size - 1});
        check_as_keys(data[0], data + 1, size - 1);
    }
    return 0;
}
