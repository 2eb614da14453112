/* Fails each allocation of each call in turn. The linker sends the library's allocations here, and
 * the run under AddressSanitizer finds any leak. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "support/filters.h"

enum {
    ITEMS = 700,
    MAX_ALLOCATIONS = 5000
};

static long until_failure = -1; /* negative: never */
static bool keeps_failing;
static long failures;

static bool must_fail(void) {
    if (until_failure < 0 || until_failure-- > 0) {
        return false;
    }
    until_failure = keeps_failing ? 0 : -1;
    failures++;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return must_fail() ? NULL : __real_##name arguments;                                       \
    }
/* NOLINTBEGIN(bugprone-macro-parentheses) */
WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *block, size_t size), (block, size))
WRAP(char *, strdup, (const char *text), (text))
/* NOLINTEND(bugprone-macro-parentheses) */

static seen_filter *filter;
static seen_filter *other;
static char copy_address[1024];
static uint64_t numbers[ITEMS];
static seen_item items[ITEMS];
static seen_answer answers[ITEMS];
static uint64_t next_number;

static seen_options growing(void) {
    seen_options options = creation_options(1000, EXACT);
    options.flags |= SEEN_GROW;
    return options;
}

static void fresh_items(void) {
    for (size_t i = 0; i < ITEMS; i++) {
        numbers[i] = next_number++;
        items[i] = (seen_item){&numbers[i], sizeof numbers[i]};
    }
}

static size_t count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    while (folder != NULL && readdir(folder) != NULL) {
        count++;
    }
    assert_true(folder != NULL && closedir(folder) == 0);
    return count;
}

/* `verify` sees each outcome with memory to spare. */
static void fail_each_allocation(seen_status (*call)(void), void (*verify)(seen_status)) {
    for (int mode = 0; mode < 2; mode++) {
        keeps_failing = mode;
        failures = 1;
        for (long nth = 0; failures > 0; nth++) {
            assert_true(nth < MAX_ALLOCATIONS);
            failures = 0;
            until_failure = nth;
            seen_status status = call();
            until_failure = -1;
            if (status != SEEN_OK) {
                assert_status(status, SEEN_ERR_MEMORY);
                assert_true(failures > 0);
            }
            if (verify != NULL) {
                verify(status);
            }
        }
    }
}

static seen_status create(void) {
    seen_options options = growing();
    options.window_ms = 3600000;
    options.fallback = address_is_shared() ? copy_address : NULL;
    return seen_open(test_address, &options, &filter);
}

static void finish_and_drop(seen_status status) {
    assert_true((status == SEEN_OK) == (filter != NULL));
    seen_close(filter);
    assert_ok(create());
    assert_int_equal(count_new(seen_add, filter, 0, 10), 10);
    seen_close(filter);
    assert_int_equal(drop_filter(NULL), 0);
}

static void creation_survives_any_failed_allocation(void **state) {
    (void)state;
    size_t descriptors = count_descriptors();
    seen_close(create_filter(copy_address, 100, EXACT));
    fail_each_allocation(create, finish_and_drop);
    (void)seen_drop(copy_address, NULL);
    assert_int_equal(count_descriptors(), descriptors);
}

static seen_status add(void) {
    fresh_items();
    return seen_add(filter, items, ITEMS, answers);
}

/* Each item was won, or is said to be unknown, or can still be won. */
static void no_item_is_lost(seen_status status) {
    seen_answer again[ITEMS];
    assert_ok(seen_add(filter, items, ITEMS, again));
    for (size_t i = 0; i < ITEMS; i++) {
        assert_true(status != SEEN_OK || answers[i] == SEEN_NEW);
        if (answers[i] != SEEN_UNKNOWN) {
            assert_int_equal((answers[i] == SEEN_NEW) + (again[i] == SEEN_NEW), 1);
        }
    }
}

/* On a new filter each time, so that each attempt has to grow it. */
static void no_item_is_lost_in_growth(seen_status status) {
    no_item_is_lost(status);
    seen_close(filter);
    assert_int_equal(drop_filter(NULL), 0);
    seen_options options = growing();
    assert_ok(seen_open(test_address, &options, &filter));
    assert_ok(add());
}

static seen_status check(void) {
    return seen_check(filter, items, ITEMS, answers);
}

static seen_status claim_and_release(void) {
    fresh_items();
    seen_status status = seen_claim(filter, items, 70, "me", 60000, answers);
    return status == SEEN_OK ? seen_release(filter, items, 70, "me", 0, answers) : status;
}

static seen_status inspect(void) {
    seen_info info = {.size = sizeof info};
    seen_status status = seen_inspect(filter, SEEN_DETAIL_FILL, &info, NULL, NULL);
    return status == SEEN_OK ? seen_doctor(filter, 1, NULL, NULL) : status;
}

static void calls_on_items_survive_any_failed_allocation(void **state) {
    (void)state;
    seen_options options = growing();
    assert_ok(seen_open(test_address, &options, &filter));
    assert_ok(add());
    fail_each_allocation(add, no_item_is_lost_in_growth);
    fail_each_allocation(check, NULL);
    fail_each_allocation(claim_and_release, NULL);
    fail_each_allocation(inspect, NULL);
    seen_close(filter);
}

static seen_status copy(void) {
    return seen_copy(filter, copy_address, NULL, 1, NULL, NULL);
}

static void the_destination_is_whole(seen_status status) {
    (void)status;
    if (address_is_shared()) {
        seen_filter *copied;
        assert_ok(seen_open(copy_address, NULL, &copied));
        assert_int_equal(count_new(seen_check, copied, 0, 100), 0);
        seen_close(copied);
    }
}

static seen_status merge(void) {
    return seen_merge(other, filter, 0, NULL, NULL);
}

static seen_status clear(void) {
    return seen_clear(filter);
}

static seen_status drop(void) {
    return address_is_shared() ? seen_drop(copy_address, NULL) : SEEN_OK;
}

static void put_back(seen_status status) {
    (void)status;
    assert_ok(copy());
}

static void calls_on_whole_filters_survive_any_failed_allocation(void **state) {
    (void)state;
    filter = create_filter(test_address, 1000, EXACT);
    other = create_filter(":memory:", 1000, EXACT);
    assert_int_equal(count_new(seen_add, filter, 0, 100), 100);
    assert_int_equal(count_new(seen_add, other, 100, 100), 100);
    assert_ok(copy());
    fail_each_allocation(copy, the_destination_is_whole);
    fail_each_allocation(merge, NULL);
    assert_int_equal(count_new(seen_check, filter, 0, 200), 0);
    fail_each_allocation(clear, NULL);
    fail_each_allocation(drop, put_back);
    assert_ok(drop());
    seen_close(other);
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    (void)snprintf(copy_address, sizeof copy_address, "%s%s", test_address,
                   address_is_shared() ? "-copy" : "");
    const struct CMUnitTest tests[] = {
        filter_test(creation_survives_any_failed_allocation),
        filter_test(calls_on_items_survive_any_failed_allocation),
        filter_test(calls_on_whole_filters_survive_any_failed_allocation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
