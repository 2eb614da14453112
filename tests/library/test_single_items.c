/* Single items in quick succession, which a file answers with no lock. */
#include <pthread.h>
#include <unistd.h>

#include "support/filters.h"

enum {
    RUN = 300
};

static size_t new_one_by_one(batch_fn call, seen_filter *filter, uint64_t first, size_t count) {
    size_t fresh = 0;
    for (uint64_t number = first; number < first + count; number++) {
        fresh += count_new(call, filter, number, 1);
    }
    return fresh;
}

/* Each step follows a run, so that a lookup that trusted too much would be caught out. */
static void test_what_another_handle_does_shows_at_once(void **state) {
    (void)state;
    seen_options options = creation_options(1000, EXACT);
    options.flags |= SEEN_GROW;
    seen_filter *filter;
    assert_ok(seen_open(test_address, &options, &filter));
    seen_filter *other = filter;
    if (address_is_shared()) {
        assert_ok(seen_open(test_address, NULL, &other));
    }
    assert_int_equal(new_one_by_one(seen_add, filter, 0, RUN), RUN);
    assert_int_equal(new_one_by_one(seen_add, filter, 0, RUN), 0);
    assert_ok(seen_clear(other));
    for (uint64_t number = 0; number < 2000; number++) { /* it grows on the way */
        assert_int_equal(count_new(seen_check, filter, number, 1), 1);
        assert_int_equal(count_new(seen_add, other, number, 1), 1);
        assert_int_equal(count_new(seen_check, filter, number, 1), 0);
    }
    if (other != filter) {
        seen_close(other);
    }
    seen_close(filter);
}

typedef struct reader {
    seen_filter *filter;
    size_t wrong;
} reader;

static void *repeat(void *context) {
    reader *self = context;
    for (uint64_t number = 0; number < (uint64_t)4 * RUN; number++) {
        seen_answer answer;
        self->wrong += ask_range(seen_add, self->filter, number % RUN, 1, &answer) != SEEN_OK ||
                       answer != SEEN_OLD;
    }
    return NULL;
}

static void test_repeats_stay_old_while_another_thread_makes_it_grow(void **state) {
    (void)state;
    seen_options options = creation_options(1000, EXACT);
    options.flags |= SEEN_GROW;
    reader other = {0};
    assert_ok(seen_open(test_address, &options, &other.filter));
    count_new(seen_add, other.filter, 0, RUN);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, repeat, &other), 0);
    assert_int_equal(count_new(seen_add, other.filter, RUN, 5000), 5000);
    pthread_join(thread, NULL);
    assert_int_equal(other.wrong, 0);
    seen_close(other.filter);
}

static void test_a_run_of_lookups_soon_notices_that_its_file_is_gone(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, 1000, EXACT);
    assert_int_equal(new_one_by_one(seen_check, filter, 0, RUN), RUN);
    assert_int_equal(unlink(test_address), 0);
    seen_status status = SEEN_OK;
    for (int calls = 0; calls < 1000000 && status == SEEN_OK; calls++) {
        status = ask_range(seen_check, filter, 0, 1, (seen_answer[1]){0});
    }
    assert_int_equal(status, SEEN_ERR_LOST);
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(test_what_another_handle_does_shows_at_once),
        filter_test(test_repeats_stay_old_while_another_thread_makes_it_grow)};
    const struct CMUnitTest file_tests[] = {
        filter_test(test_a_run_of_lookups_soon_notices_that_its_file_is_gone)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (*test_address == '/' ? cmocka_run_group_tests(file_tests, NULL, NULL) : 0);
}
