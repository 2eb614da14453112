/* Tests the parser of Redis replies, and the checks on what it parsed, with no server. */
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#include "client/reply.h"

static sn_parser parser;
static char *received;

static int release(void **state) {
    (void)state;
    free(parser.replies);
    free(received);
    return 0;
}

/* Each feed is from a new buffer of just that size, so a kept pointer or an overrun shows. */
static seen_status feed(const char *bytes, size_t size) {
    char *moved = malloc(size > 0 ? size : 1);
    assert_non_null(moved);
    free(received);
    received = memcpy(moved, bytes, size);
    return sn_parser_feed(&parser, received, size);
}

static const sn_reply *parse(const char *text) {
    sn_parser_start(&parser, 1);
    assert_int_equal(feed(text, strlen(text)), SEEN_OK);
    assert_int_equal(parser.awaited, 0);
    return parser.replies;
}

static const char sample[] = "+OK\r\n"
                             "*4\r\n$5\r\na\r\n\0b\r\n*2\r\n:-9223372036854775808\r\n*0\r\n"
                             "$-1\r\n-ERR no\r\n"
                             ":9223372036854775807\r\n"
                             "*-1\r\n"
                             "$0\r\n\r\n";
enum {
    SAMPLE_SIZE = sizeof sample - 1,
    SAMPLE_REPLIES = 5
};

static void assert_sample(const sn_reply *actual, size_t first, size_t end) {
    static const sn_reply expected[] = {{SN_STATUS, 2, {.text = "OK"}},
                                        {SN_ARRAY, 4, {0}},
                                        {SN_STRING, 5, {.text = "a\r\n\0b"}},
                                        {SN_ARRAY, 2, {0}},
                                        {SN_INTEGER, 0, {INT64_MIN}},
                                        {SN_ARRAY, 0, {0}},
                                        {SN_NIL, 0, {0}},
                                        {SN_ERROR, 6, {.text = "ERR no"}},
                                        {SN_INTEGER, 0, {INT64_MAX}},
                                        {SN_NIL, 0, {0}},
                                        {SN_STRING, 0, {.text = ""}}};
    for (size_t i = first; i < end; i++, actual++) {
        assert_int_equal(actual->type, expected[i].type);
        assert_int_equal(actual->size, expected[i].size);
        if (actual->type == SN_INTEGER) {
            assert_int_equal(actual->integer, expected[i].integer);
        } else if (actual->type != SN_ARRAY && actual->type != SN_NIL) {
            assert_memory_equal(actual->text, expected[i].text, actual->size + 1);
        }
    }
}

static void feed_part(size_t size) {
    assert_int_equal(feed(sample, size), SEEN_OK);
    assert_int_not_equal(parser.awaited, 0);
}

static void feed_rest(void) {
    assert_int_equal(feed(sample, SAMPLE_SIZE), SEEN_OK);
    assert_int_equal(parser.awaited, 0);
    assert_int_equal(parser.consumed, SAMPLE_SIZE);
    assert_int_equal(parser.count, 11);
    assert_sample(parser.replies, 0, 11);
}

static void any_split_gives_the_same_replies(void **state) {
    (void)state;
    for (size_t first = 0; first < SAMPLE_SIZE; first++) {
        for (size_t second = first; second < SAMPLE_SIZE; second++) {
            sn_parser_start(&parser, SAMPLE_REPLIES);
            feed_part(first);
            feed_part(second);
            feed_rest();
        }
    }
    sn_parser_start(&parser, SAMPLE_REPLIES);
    for (size_t size = 0; size < SAMPLE_SIZE; size++) {
        feed_part(size);
    }
    feed_rest();
}

static void later_replies_are_left_untouched(void **state) {
    (void)state;
    assert_string_equal(parse("+one\r\n+two\r\n")->text, "one");
    assert_int_equal(parser.consumed, 6);
    assert_memory_equal(received + 6, "+two\r\n", 6);
}

static void a_copy_has_all_elements_and_outlives_the_buffer(void **state) {
    (void)state;
    sn_parser_start(&parser, SAMPLE_REPLIES);
    feed_rest();
    assert_ptr_equal(sn_reply_next(parser.replies + 1), parser.replies + 8);
    sn_reply *copy = sn_reply_copy(parser.replies + 1);
    memset(received, 0, SAMPLE_SIZE);
    assert_sample(copy, 1, 8);
    free(copy);
}

static void assert_malformed(const char *bytes, size_t size, size_t step) {
    seen_status status = SEEN_OK;
    sn_parser_start(&parser, 1);
    for (size_t fed = step; fed <= size && status == SEEN_OK && parser.awaited > 0; fed += step) {
        status = feed(bytes, fed);
    }
    if (status != SEEN_ERR_UNAVAILABLE || strstr(seen_last_error(), "malformed") == NULL) {
        fail_msg("%.40s was not refused", bytes);
    }
}

static void malformed_replies_are_refused(void **state) {
    (void)state;
    static const char *const cases[] = {
        // clang-format off
        "HTTP/1.1 400\r\n", "\r\n", "%1\r\n", "+OK\rx", "*2\r\n:1\r\n?\r\n",
        ":\r\n", ":-\r\n", ":+1\r\n", ":1x\r\n", ":1\n\n",
        ":9223372036854775808\r\n", ":-9223372036854775809\r\n", ":18446744073709551617\r\n",
        "$\r\n", "$-2\r\n", "$1\r\nab\r\n", "$536870913\r\n", "$4294967296\r\n\r\n",
        "*-2\r\n", "*4194305\r\n", "*4294967296\r\n",
        // clang-format on
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_malformed(cases[i], strlen(cases[i]), 1);
        assert_malformed(cases[i], strlen(cases[i]), strlen(cases[i]));
    }
}

static void endless_lines_and_numbers_are_refused(void **state) {
    (void)state;
    static char endless[100000];
    memset(endless, '0', sizeof endless);
    for (const char *type = "+-:$*"; *type != '\0'; type++) {
        endless[0] = *type;
        assert_malformed(endless, sizeof endless, sizeof endless / 10);
    }
}

static void deep_nesting_needs_no_stack(void **state) {
    (void)state;
    enum {
        DEPTH = 200000
    };
    static char nested[4 * DEPTH + 1];
    for (size_t level = 0; level < DEPTH; level++) {
        memcpy(nested + 4 * level, level + 1 < DEPTH ? "*1\r\n" : ":7\r\n", 5);
    }
    const sn_reply *reply = parse(nested);
    assert_ptr_equal(sn_reply_next(reply), reply + DEPTH);
    assert_int_equal(reply[DEPTH - 1].integer, 7);
}

static void errors_match_by_their_first_word(void **state) {
    (void)state;
    assert_true(sn_reply_is_error(parse("-BUSY running\r\n"), "BUSY"));
    assert_true(sn_reply_is_error(parse("-BUSY\r\n"), "BUSY"));
    assert_false(sn_reply_is_error(parse("-BUSYKEY exists\r\n"), "BUSY"));
    assert_false(sn_reply_is_error(parse("+BUSY\r\n"), "BUSY"));
    assert_int_equal(sn_reply_expect(parse("-OOM no\r\n"), SN_STATUS), SEEN_ERR_FULL);
    assert_int_equal(sn_reply_expect(parse("-NOAUTH no\r\n"), SN_STATUS), SEEN_ERR_DENIED);
    assert_int_equal(sn_reply_expect(parse("-NOPERM no\r\n"), SN_STATUS), SEEN_ERR_DENIED);
    assert_int_equal(sn_reply_expect(parse("-ERR \033[2J%s\r\n"), SN_STATUS), SEEN_ERR_IO);
    assert_non_null(strstr(seen_last_error(), "ERR ?[2J%s"));
}

static void replies_of_the_wrong_shape_are_refused(void **state) {
    (void)state;
    assert_int_equal(sn_reply_expect_integers(parse("*2\r\n:1\r\n:2\r\n"), 2), SEEN_OK);
    static const char *const cases[] = {":1\r\n", "*1\r\n:1\r\n", "*2\r\n:1\r\n$-1\r\n",
                                        "*2\r\n*1\r\n:1\r\n:2\r\n",
                                        "*2\r\n$1\r\n0\r\n*1\r\n:1\r\n"};
    uint64_t cursor;
    const sn_reply *keys;
    size_t count;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const sn_reply *reply = parse(cases[i]);
        assert_int_equal(sn_reply_expect_integers(reply, 2), SEEN_ERR_UNAVAILABLE);
        assert_int_equal(sn_reply_expect_page(reply, &cursor, &keys, &count), SEEN_ERR_UNAVAILABLE);
    }
    const sn_reply *page = parse("*2\r\n$2\r\n17\r\n*1\r\n$1\r\nk\r\n");
    assert_int_equal(sn_reply_expect_page(page, &cursor, &keys, &count), SEEN_OK);
    assert_true(cursor == 17 && count == 1 && strcmp(keys->text, "k") == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_gives_the_same_replies),
        cmocka_unit_test(later_replies_are_left_untouched),
        cmocka_unit_test(a_copy_has_all_elements_and_outlives_the_buffer),
        cmocka_unit_test(malformed_replies_are_refused),
        cmocka_unit_test(endless_lines_and_numbers_are_refused),
        cmocka_unit_test(deep_nesting_needs_no_stack),
        cmocka_unit_test(errors_match_by_their_first_word),
        cmocka_unit_test(replies_of_the_wrong_shape_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}
