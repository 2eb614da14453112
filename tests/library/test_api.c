/* What seen.h promises about arguments, structs and item types. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "support/filters.h"

static seen_answer add(seen_filter *filter, const void *data, size_t size) {
    seen_answer answer = SEEN_SKIPPED;
    assert_ok(seen_add_one(filter, data, size, &answer));
    return answer;
}

static void text_is_any_bytes(void **state) {
    (void)state;
    static const char large[1 << 20];
    const seen_item distinct[] = {{"", 0},
                                  {"a", 1},
                                  {"A", 1},
                                  {"a\0", 2},
                                  {"a\0b", 3},
                                  {"a\n", 2},
                                  {" a", 2},
                                  {"\xff", 1},
                                  {large, sizeof large},
                                  {large, sizeof large - 1}};
    seen_filter *filter = create_filter(test_address, 1000, EXACT);
    for (size_t i = 0; i < COUNT_OF(distinct); i++) {
        assert_int_equal(add(filter, distinct[i].data, distinct[i].size), SEEN_NEW);
        assert_int_equal(add(filter, distinct[i].data, distinct[i].size), SEEN_OLD);
    }
    assert_int_equal(add(filter, NULL, 0), SEEN_OLD);
    assert_ok(seen_add(filter, NULL, 0, NULL));
    seen_close(filter);
}

static void an_infohash_is_one_item_in_every_spelling(void **state) {
    (void)state;
    static const char *const spellings[] = {
        "not an infohash",
        "abcdefghijklmnopqrst", /* the 20 raw bytes */
        "6162636465666768696a6b6c6d6e6f7071727374",
        "6162636465666768696A6B6C6D6E6F7071727374",
        "",
        "MFRGGZDFMZTWQ2LKNNWG23TPOBYXE43U",
        "magnet:?dn=x&xt=urn:btih:6162636465666768696a6b6c6d6e6f7071727374",
        "6162636465666768696a6b6c6d6e6f7071727375",
    };
    static const seen_answer expected[] = {SEEN_INVALID, SEEN_NEW, SEEN_OLD, SEEN_OLD,
                                           SEEN_INVALID, SEEN_OLD, SEEN_OLD, SEEN_NEW};
    seen_item items[COUNT_OF(spellings)];
    seen_answer answers[COUNT_OF(spellings)];
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        items[i] = (seen_item){spellings[i], strlen(spellings[i])};
    }
    seen_options options = creation_options(1000, EXACT);
    options.type = SEEN_TYPE_INFOHASH;
    seen_filter *filter = NULL;
    assert_ok(seen_open(test_address, &options, &filter));
    assert_ok(seen_add(filter, items, COUNT_OF(items), answers));
    assert_memory_equal(answers, expected, sizeof expected);
    assert_int_equal(inspect_filter(filter, SEEN_DETAIL_COUNTS).items, 2);
    seen_close(filter);
}

static void bad_options_are_refused(void **state) {
    (void)state;
    const uint32_t size = sizeof(seen_options);
    const seen_options refused[] = {
        {.size = 0, .flags = SEEN_CREATE},
        {.size = size, .flags = SEEN_CREATE | 1U << 30},
        {.size = size, .flags = SEEN_CREATE, .capacity = 1000000000001},
        {.size = size, .flags = SEEN_CREATE, .error_rate = 0.51},
        {.size = size, .flags = SEEN_CREATE, .error_rate = 0.9e-9},
        {.size = size, .flags = SEEN_CREATE, .error_rate = -0.1},
        {.size = size, .flags = SEEN_CREATE, .error_rate = NAN},
        {.size = size, .flags = SEEN_CREATE, .window_ms = 999},
        {.size = size, .flags = SEEN_CREATE, .type = 3},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        seen_filter *filter = NULL;
        seen_info info = {.size = sizeof info};
        print_message("options %zu\n", i);
        assert_status(seen_open(test_address, &refused[i], &filter), SEEN_ERR_ARGUMENT);
        assert_null(filter);
        assert_status(seen_plan(&refused[i], &info), SEEN_ERR_ARGUMENT);
    }
}

static void missing_arguments_are_refused(void **state) {
    (void)state;
    seen_filter *filter = NULL;
    seen_item item = {"a", 1};
    seen_answer answer = SEEN_NEW;
    assert_status(seen_open(NULL, NULL, &filter), SEEN_ERR_ARGUMENT);
    assert_status(seen_open("", NULL, &filter), SEEN_ERR_ARGUMENT);
    assert_status(seen_open(test_address, NULL, NULL), SEEN_ERR_ARGUMENT);
    assert_status(seen_add(NULL, &item, 1, &answer), SEEN_ERR_ARGUMENT);
    assert_int_equal(answer, SEEN_SKIPPED);
    assert_status(seen_clear(NULL), SEEN_ERR_ARGUMENT);
    seen_close(NULL);

    filter = create_filter(test_address, 1000, EXACT);
    assert_status(seen_add(filter, NULL, 1, &answer), SEEN_ERR_ARGUMENT);
    assert_status(seen_add(filter, &item, 1, NULL), SEEN_ERR_ARGUMENT);
    assert_status(seen_inspect(filter, SEEN_DETAIL_CACHED, NULL, NULL, NULL), SEEN_ERR_ARGUMENT);
    assert_int_equal(add(filter, "a", 1), SEEN_NEW);
    seen_close(filter);
}

/* As from a program built against an older header: what lies past `size` is not the library's. */
static void short_structs_are_used_only_up_to_their_size(void **state) {
    (void)state;
    seen_options options;
    memset(&options, 0xff, sizeof options);
    options.size = offsetof(seen_options, error_rate);
    options.flags = SEEN_CREATE;
    options.capacity = 1234;
    seen_filter *filter = NULL;
    assert_ok(seen_open(test_address, &options, &filter));

    seen_info info = {.size = offsetof(seen_info, window_ms), .window_ms = 77, .bytes = 77};
    assert_ok(seen_inspect(filter, SEEN_DETAIL_FILL, &info, NULL, NULL));
    assert_int_equal(info.capacity, 1234);
    assert_true(info.error_rate == 0.0001);
    assert_int_equal(info.window_ms, 77);
    assert_int_equal(info.bytes, 77);
    seen_close(filter);
}

static void a_longer_options_struct_is_taken_if_the_rest_is_zero(void **state) {
    (void)state;
    struct {
        seen_options known;
        uint64_t later;
    } options = {creation_options(1000, EXACT), 0};
    options.known.size = sizeof options;
    seen_filter *filter = NULL;
    assert_ok(seen_open(test_address, &options.known, &filter));
    assert_int_equal(inspect_filter(filter, SEEN_DETAIL_CACHED).capacity, 1000);
    seen_close(filter);
}

static void no_pointer_is_kept_and_no_signal_is_touched(void **state) {
    (void)state;
    struct sigaction before[NSIG] = {0};
    for (int number = 1; number < SIGSYS; number++) {
        assert_int_equal(sigaction(number, NULL, &before[number]), 0);
    }
    char *address = strdup(test_address);
    seen_filter *filter = create_filter(address, 1000, EXACT);
    memset(address, '?', strlen(test_address));
    free(address);
    assert_int_equal(add(filter, "a", 1), SEEN_NEW);
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction after;
        assert_int_equal(sigaction(number, NULL, &after), 0);
        assert_true(after.sa_handler == before[number].sa_handler);
    }
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(no_pointer_is_kept_and_no_signal_is_touched), /* first, before any other call */
        filter_test(text_is_any_bytes),
        filter_test(an_infohash_is_one_item_in_every_spelling),
        filter_test(bad_options_are_refused),
        filter_test(missing_arguments_are_refused),
        filter_test(short_structs_are_used_only_up_to_their_size),
        filter_test(a_longer_options_struct_is_taken_if_the_rest_is_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
