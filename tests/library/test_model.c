/* Random operations, against a plain set and against one-by-one calls in memory. */
#include <string.h>

#include "support/filters.h"

enum {
    UNIVERSE = 20000,
    MAX_BATCH = 600
};

typedef struct batch {
    bool adds;
    size_t count;
    uint64_t numbers[MAX_BATCH];
    seen_answer answers[MAX_BATCH];
} batch;

/* Sends an add or a check of any size, often with repeats inside it. */
static void send_random_batch(seen_filter *filter, uint64_t *random, batch *sent) {
    static const size_t limits[] = {3, 20, 70, MAX_BATCH};
    sent->adds = next_random(random) % 3 != 0;
    sent->count = next_random(random) % limits[next_random(random) % COUNT_OF(limits)];
    for (size_t i = 0; i < sent->count; i++) {
        bool repeats = i > 0 && next_random(random) % 5 == 0;
        sent->numbers[i] =
            repeats ? sent->numbers[next_random(random) % i] : next_random(random) % UNIVERSE;
    }
    assert_ok(ask_numbers(sent->adds ? seen_add : seen_check, filter, sent->numbers, sent->count,
                          sent->answers));
}

static void it_answers_as_a_set_does(void **state) {
    (void)state;
    static bool members[UNIVERSE];
    uint64_t member_count = 0;
    uint64_t random = 1;
    seen_filter *filter = create_filter(test_address, 1000000, EXACT);
    for (int step = 1; step <= 600; step++) {
        batch sent;
        send_random_batch(filter, &random, &sent);
        for (size_t i = 0; i < sent.count; i++) {
            bool *member = &members[sent.numbers[i]];
            assert_int_equal(sent.answers[i], *member ? SEEN_OLD : SEEN_NEW);
            member_count += sent.adds && !*member;
            *member |= sent.adds;
        }
        assert_int_equal(inspect_filter(filter, SEEN_DETAIL_COUNTS).items, member_count);
        if (step % 250 == 0) {
            assert_ok(seen_clear(filter));
            memset(members, 0, sizeof members);
            member_count = 0;
        }
        if (step % 37 == 0 && address_is_shared()) {
            seen_close(filter);
            assert_ok(seen_open(test_address, NULL, &filter));
        }
    }
    seen_close(filter);
}

/* At a high error rate, an item's answer often hangs on those before it in its batch. The filter
 * passes its capacity, and so grows, in the middle of some batch. */
static void compare_with_one_by_one(uint64_t capacity, double error_rate) {
    seen_filter *filter = create_filter(test_address, capacity, error_rate);
    seen_filter *model = create_filter(":memory:", capacity, error_rate);
    uint64_t random = capacity;
    for (int step = 0; step < 120; step++) {
        batch sent;
        send_random_batch(filter, &random, &sent);
        for (size_t i = 0; i < sent.count; i++) {
            seen_answer expected = SEEN_SKIPPED;
            assert_ok((sent.adds ? seen_add_one : seen_check_one)(model, &sent.numbers[i],
                                                                  sizeof *sent.numbers, &expected));
            assert_int_equal(sent.answers[i], expected);
        }
    }
    assert_true(inspect_filter(filter, SEEN_DETAIL_FILL).fill ==
                inspect_filter(model, SEEN_DETAIL_FILL).fill);
    assert_true(inspect_filter(filter, SEEN_DETAIL_COUNTS).layers > 1);
    if (error_rate >= 0.01) {
        assert_true(count_new(seen_check, filter, UNIVERSE, 2000) <
                    2000); /* false positives arose */
    }
    seen_close(model);
    seen_close(filter);
}

static void a_batch_answers_as_its_items_would_one_by_one(void **state) {
    static const double error_rates[] = {0.5, 1e-2, 1e-4, 1e-6, 1e-9};
    for (size_t i = 0; i < COUNT_OF(error_rates); i++) {
        compare_with_one_by_one(700 + i, error_rates[i]);
        assert_int_equal(drop_filter(state), 0);
    }
}

static void a_very_large_batch_answers_as_small_ones_do(void **state) {
    (void)state;
    enum {
        COUNT = 150000,
        STEP = 500
    };
    static uint64_t numbers[COUNT];
    static seen_answer answers[COUNT];
    uint64_t random = 2;
    for (size_t i = 0; i < COUNT; i++) {
        numbers[i] = next_random(&random) % COUNT;
    }
    seen_filter *filter = create_filter(test_address, COUNT / 2, 0.01);
    seen_filter *model = create_filter(":memory:", COUNT / 2, 0.01);
    assert_ok(ask_numbers(seen_add, filter, numbers, COUNT, answers));
    for (size_t at = 0; at < COUNT; at += STEP) {
        seen_answer expected[STEP];
        assert_ok(ask_numbers(seen_add, model, &numbers[at], STEP, expected));
        assert_memory_equal(&answers[at], expected, STEP);
    }
    seen_close(model);
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(it_answers_as_a_set_does),
        filter_test(a_batch_answers_as_its_items_would_one_by_one),
        filter_test(a_very_large_batch_answers_as_small_ones_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
