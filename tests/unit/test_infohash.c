/* Tests that every spelling of an infohash gives the same key, and that other text is refused. */
#include "support/testing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/infohash.h"

#define V1 "c3499c2729730a7f807efb8676a92dcb6f8a3f8f"
#define BASE32 "YNEZYJZJOMFH7AD67ODHNKJNZNXYUP4P"
#define V2_KEY "50d858e0985ecc7f60418aaf0cc5ab587f42c257"
#define V2 V2_KEY "0a884095a9e8ccacd0f6545c"

/* Returns the key in hex, or the reason. The parser gets no terminator, so ASan sees overreads. */
static const char *read_bytes(const char *text, size_t size) {
    static char hex[2 * SN_INFOHASH_SIZE + 1];
    uint8_t infohash[SN_INFOHASH_SIZE];
    char *exact = malloc(size > 0 ? size : 1);
    assert_non_null(exact);
    memcpy(exact, text, size);
    const char *reason = sn_infohash_parse(exact, size, infohash);
    free(exact);
    for (size_t i = 0; reason == NULL && i < sizeof infohash; i++) {
        (void)snprintf(hex + 2 * i, 3, "%02x", infohash[i]);
    }
    return reason != NULL ? reason : hex;
}

static const char *read_text(const char *text) {
    return read_bytes(text, strlen(text));
}

static int is_key(const char *outcome) {
    return strspn(outcome, "0123456789abcdef") == 40;
}

static void follows_the_table_of_cases(void **state) {
    (void)state;
    FILE *table = fopen(SEEN_TEST_DATA "/infohash-cases.tsv", "r");
    assert_non_null(table);
    char input[512];
    char key[64];
    int rows = 0;
    while (fscanf(table, "%511s %63s %*[^\n]", input, key) == 2) {
        if (strcmp(key, "reject") == 0) {
            assert_false(is_key(read_text(input)));
        } else if (rows > 0) { /* past the header */
            assert_string_equal(read_text(input), key);
        }
        rows++;
    }
    assert_true(feof(table) && rows > 20);
    assert_int_equal(fclose(table), 0);
}

static void reads_links_as_found_on_the_web(void **state) {
    (void)state;
    assert_string_equal(read_text("magnet:?dn=a&amp;xt=urn:btih:" V1 "&amp;tr=b"), V1);
    assert_string_equal(read_text("magnet:?dn=a&amp;amp;xt=urn:btih:" V1), V1);
    assert_string_equal(read_text("magnet:?dn=Part #1, 100%&&xt=urn:btih:" V1 "#top"), V1);
    assert_string_equal(read_text("magnet:?xt=urn:btih:" V1 "&xt=urn:btih:" BASE32), V1);
    assert_string_equal(read_text("magnet:?xt=urn:btih:" V1 "&xt=urn:btmh:1220" V2), V1);
    assert_string_equal(read_text("magnet:?xt=urn:btmh:1114" V1 "&xt=urn:btih:" V1), V1);
    assert_string_equal(read_text("urn:btmh:1220" V2), V2_KEY);
}

static void reads_base32_that_looks_like_hex(void **state) {
    (void)state;
    assert_string_equal(read_text("AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB"),
                        "0000000000000000000000000000000000000001");
}

static void names_the_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {V1 "0", "wrong length"},
        {" " V1, "not an infohash or a magnet link"},
        {"twenty bytes of text", "not an infohash or a magnet link"},
        {"d41d8cd98f00b204e9800998ecf8427e", "MD5"},
        {"c3499c2729730a7f807efb8676a92dcb6f8a3f8g", "not a hex digit"},
        {"YNEZYJZJOMFH7AD67ODHNKJNZNXYUP41", "not a base32 digit"},
        {"magnet:?dn=xt=urn:btih:" V1, "no xt"},
        {"magnet:?xtra=urn:btih:" V1, "no xt"},
        {"magnet:?xt=urn:btih:" V1 V1 V1, "btih needs"},
        {"magnet:?xt=urn:btih:" V1 "%0", "btih needs"},
        {"magnet:?xt=urn:btih:12&xt=urn:btmh:1220" V2, "btih needs"},
        {"magnet:?xt=urn:btih:12&xt=urn:btih:" V1, "btih needs"},
        {"magnet:?xt=urn:btih:" V1 "&xt=urn:btih:" V2_KEY, "two different"},
        {"urn:btmh:1114" V1, "SHA-256"},
        {"urn:btmh:1220" V1, "btmh needs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (strstr(read_text(cases[i][0]), cases[i][1]) == NULL) {
            fail_msg("%s gave: %s", cases[i][0], read_text(cases[i][0]));
        }
    }
}

/* 40 digits take the vector decoder where there is one, and 64 the portable one. */
static void decodes_every_byte_in_every_hex_position(void **state) {
    (void)state;
    for (size_t size = 40; size <= 64; size += 24) {
        for (size_t trial = 0; trial < size * 256; trial++) {
            char text[] = V2;
            char expected[] = V2;
            int byte = (int)(trial % 256);
            text[trial / 256] = (char)byte;
            expected[trial / 256] = (char)tolower(byte);
            expected[40] = '\0';
            if (isxdigit(byte)) {
                assert_string_equal(read_bytes(text, size), expected);
            } else {
                assert_false(is_key(read_bytes(text, size)));
            }
        }
    }
}

static void decodes_every_byte_as_a_last_base32_digit(void **state) {
    (void)state;
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
    for (int byte = 0; byte < 256; byte++) {
        char text[] = BASE32;
        text[31] = (char)byte;
        const char *digit = byte != 0 ? strchr(alphabet, toupper(byte)) : NULL;
        const char *outcome = read_bytes(text, 32);
        assert_int_equal(is_key(outcome), digit != NULL);
        if (digit != NULL) {
            assert_int_equal(strtol(outcome + 38, NULL, 16), 0x80 + (digit - alphabet));
        }
    }
}

static void refuses_a_link_cut_short_anywhere(void **state) {
    (void)state;
    static const char link[] = "magnet:?dn=a&amp;xt.1=urn%3Abtih%3A" V1;
    for (size_t size = 0; size < strlen(link); size++) {
        assert_false(is_key(read_bytes(link, size)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_the_table_of_cases),
        cmocka_unit_test(reads_links_as_found_on_the_web),
        cmocka_unit_test(reads_base32_that_looks_like_hex),
        cmocka_unit_test(names_the_cause),
        cmocka_unit_test(decodes_every_byte_in_every_hex_position),
        cmocka_unit_test(decodes_every_byte_as_a_last_base32_digit),
        cmocka_unit_test(refuses_a_link_cut_short_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
