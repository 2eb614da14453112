/* The false-positive rate at capacity. Large samples are taken in memory; the other stores leave
 * the same bits (test_model.c, test_format.py), and take a small one. */
#include <math.h>

#include "support/filters.h"

enum {
    BATCH = 4096
};

typedef struct keys {
    bool random;
    uint64_t state;
} keys;

/* Sends `count` keys that were never sent before, and returns how many were called old. */
static uint64_t count_old(batch_fn call, seen_filter *filter, keys *source, uint64_t count) {
    static uint64_t numbers[BATCH];
    static seen_item items[BATCH];
    static seen_answer answers[BATCH];
    uint64_t old = 0;
    while (count > 0) {
        size_t size = count < BATCH ? count : BATCH;
        for (size_t i = 0; i < size; i++) {
            numbers[i] = source->random ? next_random(&source->state) : source->state++;
            items[i] = (seen_item){&numbers[i], sizeof *numbers};
        }
        assert_ok(call(filter, items, size, answers));
        for (size_t i = 0; i < size; i++) {
            old += answers[i] != SEEN_NEW;
        }
        count -= size;
    }
    return old;
}

typedef struct trial {
    double error_rate;
    uint64_t capacity;
    int filters;
    uint64_t probes; /* of each filter */
} trial;

/* A rate varies with the probes, and in a small filter also with what it happens to hold. So the
 * variance of the total is the larger of the binomial one and that seen between the filters. Four
 * deviations leave a true rate about one chance in a thousand to fail, and the keys are seeded. */
static void assert_rate_holds(const trial *plan, bool random) {
    seen_filter *filter = create_filter(test_address, plan->capacity, plan->error_rate);
    keys source = {.random = random};
    double total = 0;
    double squares = 0;
    for (int i = 0; i < plan->filters; i++) {
        assert_ok(seen_clear(filter));
        count_old(seen_add, filter, &source, plan->capacity);
        double found = (double)count_old(seen_check, filter, &source, plan->probes);
        total += found;
        squares += found * found;
    }
    seen_close(filter);
    assert_int_equal(drop_filter(NULL), 0);

    double expected = plan->error_rate * (double)plan->probes * plan->filters;
    double variance =
        fmax(expected * (1 - plan->error_rate), squares - total * total / plan->filters);
    double limit = expected + 4 * sqrt(variance);
    print_message("%g at %g, %s keys: %.0f false positives, %.0f promised, limit %.0f\n",
                  (double)plan->capacity, plan->error_rate, random ? "random" : "sequential", total,
                  expected, limit);
    assert_true(total <= limit);
}

static void run_trials(const trial *plans, size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_rate_holds(&plans[i], false);
        assert_rate_holds(&plans[i], true);
    }
}

static void it_holds_in_a_small_sample(void **state) {
    (void)state;
    static const trial plans[] = {{0.5, 1000, 16, 500}, {1e-2, 1000, 16, 2000}};
    run_trials(plans, COUNT_OF(plans));
}

static void it_holds_at_every_size(void **state) {
    (void)state;
    static const trial plans[] = {
        {0.5, 1, 200, 500},          {0.5, 700, 100, 1000},      {0.5, 30000, 24, 10000},
        {1e-2, 1, 200, 500},         {1e-2, 100, 200, 2000},     {1e-2, 30000, 24, 40000},
        {1e-4, 1, 100, 5000},        {1e-4, 48, 200, 10000},     {1e-4, 1000, 100, 30000},
        {1e-4, 2000000, 1, 5000000}, {1e-6, 100000, 8, 4000000},
    };
    run_trials(plans, COUNT_OF(plans));
}

static void the_reported_rate_is_the_measured_one_and_overfilling_is_told(void **state) {
    (void)state;
    enum {
        CAPACITY = 5000,
        PROBES = 30000
    };
    seen_filter *filter = create_filter(test_address, CAPACITY, 0.01);
    keys source = {0};
    count_old(seen_add, filter, &source, CAPACITY * 9 / 10);
    assert_false(inspect_filter(filter, SEEN_DETAIL_CACHED).flags & SEEN_INFO_OVER_CAPACITY);
    assert_true(inspect_filter(filter, SEEN_DETAIL_FILL).current_error_rate < 0.01);

    seen_filter *other = create_filter(":memory:", CAPACITY, 0.01);
    count_old(seen_add, other, &source, CAPACITY * 9 / 10);
    assert_ok(seen_merge(other, filter, true, NULL, NULL));
    seen_close(other);
    double measured = (double)count_old(seen_check, filter, &source, PROBES) / PROBES;
    assert_true(inspect_filter(filter, SEEN_DETAIL_CACHED).flags & SEEN_INFO_OVER_CAPACITY);
    double reported = inspect_filter(filter, SEEN_DETAIL_FILL).current_error_rate;
    assert_true(measured > 0.05);
    assert_true(fabs(reported / measured - 1) < 0.15);

    assert_ok(seen_clear(filter));
    assert_false(inspect_filter(filter, SEEN_DETAIL_COUNTS).flags & SEEN_INFO_OVER_CAPACITY);
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest on_any_store[] = {
        filter_test(it_holds_in_a_small_sample),
        filter_test(the_reported_rate_is_the_measured_one_and_overfilling_is_told),
    };
    const struct CMUnitTest in_memory[] = {filter_test(it_holds_at_every_size)};
    return cmocka_run_group_tests(on_any_store, NULL, NULL) ||
           (!address_is_shared() && cmocka_run_group_tests(in_memory, NULL, NULL));
}
