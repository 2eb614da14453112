/* Tests the mapping of keys to the slots of a Cluster, and the hash tag chosen for each slot. */
#include "support/testing.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "client/command.h"

/* CRC-16/XMODEM, a bit at a time. */
static uint16_t reference_slot(const void *bytes, size_t size) {
    uint32_t crc = 0;
    for (size_t i = 0; i < size; i++) {
        crc ^= (uint32_t)((const uint8_t *)bytes)[i] << 8;
        for (int bit = 0; bit < 8; bit++) {
            crc = (crc << 1) ^ ((crc & 0x8000) != 0 ? 0x1021 : 0);
        }
    }
    return crc % SN_SLOTS;
}

static uint16_t slot_of(const char *key) {
    return sn_key_slot(key, strlen(key));
}

/* As CLUSTER KEYSLOT answers. */
static void known_keys_get_their_slots(void **state) {
    (void)state;
    assert_int_equal(slot_of(""), 0);
    assert_int_equal(slot_of("123456789"), 12739);
    assert_int_equal(slot_of("foo"), 12182);
}

static void any_bytes_match_the_reference(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (size_t size = 0; size <= 200; size++) {
        uint8_t key[200];
        for (size_t i = 0; i < size; i++) {
            key[i] = (uint8_t)next_random(&seed);
            key[i] = key[i] == '{' ? 0 : key[i];
        }
        assert_int_equal(sn_key_slot((const char *)key, size), reference_slot(key, size));
    }
}

static void only_the_first_braces_are_a_tag(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"a{b}c", "b"},  {"{b}{c}", "b"},    {"{{b}}", "{b"},
                                           {"}a{b}", "b"},  {"{}{b}", "{}{b}"}, {"a{b", "a{b"},
                                           {"a}b{", "a}b{"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(slot_of(cases[i][0]), reference_slot(cases[i][1], strlen(cases[i][1])));
    }
    assert_int_equal(sn_key_slot("{b}", 2), reference_slot("{b", 2));
}

/* Tags are part of the stored format. */
static void each_slot_has_its_smallest_tag(void **state) {
    (void)state;
    bool met[SN_SLOTS] = {0};
    for (unsigned tag = 0, found = 0; found < SN_SLOTS; tag++) {
        char text[16];
        uint16_t slot = reference_slot(text, (size_t)snprintf(text, sizeof text, "%u", tag));
        if (!met[slot]) {
            assert_int_equal(sn_slot_tag(slot), tag);
            met[slot] = true;
            found++;
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_keys_get_their_slots),
        cmocka_unit_test(any_bytes_match_the_reference),
        cmocka_unit_test(only_the_first_braces_are_a_tag),
        cmocka_unit_test(each_slot_has_its_smallest_tag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
