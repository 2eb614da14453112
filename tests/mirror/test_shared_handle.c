/* Threads that share one mirrored handle, while another handle writes too. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/filters.h"

enum {
    THREADS = 6,
    BATCH = 150,
    ITEMS = 100 * BATCH /* enough to checkpoint, and to grow */
};

typedef struct shared_state {
    seen_filter *filters[2];
    atomic_size_t next_number;
    atomic_size_t failures;
    atomic_uchar wins[ITEMS];
} shared_state;

/* One thread: it adds every item, and checks earlier items. Those checks need no round trip, so
 * they run while other threads read the log. */
static void *work(void *context) {
    shared_state *shared = context;
    size_t number = shared->next_number++;
    seen_filter *filter = shared->filters[number == 0];
    for (size_t first = 0; first < ITEMS; first += BATCH) {
        seen_answer added[BATCH];
        seen_answer checked[BATCH];
        seen_info info = {.size = sizeof info};
        shared->failures += ask_range(seen_add, filter, first, BATCH, added) != SEEN_OK;
        shared->failures += ask_range(seen_check, filter, first / 2, BATCH, checked) != SEEN_OK;
        for (size_t i = 0; i < BATCH; i++) {
            shared->wins[first + i] += added[i] == SEEN_NEW;
            shared->failures += checked[i] != SEEN_OLD;
        }
        if (first / BATCH % 16 == number) {
            shared->failures +=
                seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL) != SEEN_OK;
        }
    }
    return NULL;
}

/* Has all threads add the same items to a new filter, and asserts that each item has one winner.
 * The first thread has a handle to itself. */
static void race(uint64_t capacity, uint32_t flags) {
    seen_options options = creation_options(capacity, EXACT);
    options.flags |= SEEN_MIRRORED | flags;
    shared_state shared = {0};
    assert_ok(seen_open(test_address, &options, &shared.filters[0]));
    assert_ok(seen_open(test_address, NULL, &shared.filters[1]));
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, work, &shared), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    assert_int_equal(shared.failures, 0);
    for (size_t item = 0; item < ITEMS; item++) {
        assert_int_equal(shared.wins[item], 1);
    }
    seen_close(shared.filters[0]);
    seen_close(shared.filters[1]);
}

static void each_item_has_one_winner(void **state) {
    (void)state;
    race(100000, 0);
}

static void also_while_it_grows(void **state) {
    (void)state;
    race(1000, SEEN_GROW);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(each_item_has_one_winner),
        filter_test(also_while_it_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
