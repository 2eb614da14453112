/* Threads that share one mirrored handle, with each other and with its background thread. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "api/handles.h"
#include "set/mirror/upkeep.h"
#include "support/children.h"
#include "support/filters.h"
#include "util/system.h"

enum {
    THREADS = 6,
    BATCH = 150,
    ITEMS = 60 * BATCH, /* several lengths of the log */
    TIMEOUT_MS = 1000,
    PATIENCE_MS = 60000
};

#define await(condition)                                                                           \
    for (uint64_t since = sn_steady_ms(); !(condition); sn_sleep_us(1000)) {                       \
        assert_true(sn_steady_ms() < since + PATIENCE_MS);                                         \
    }

__typeof__(sn_log_policy_for) short_log_policy __asm__("__wrap_sn_log_policy_for");
sn_log_policy short_log_policy(uint64_t bytes) {
    (void)bytes;
    return (sn_log_policy){.length = 8 << 10, .recent_length = 64 << 10, .recent_ms = 100};
}

/* ThreadSanitizer ends a child of fork that starts a thread, so there a child goes without. */
static bool may_start_threads = true;
__typeof__(sn_upkeep_start) start_upkeep __asm__("__wrap_sn_upkeep_start");
__typeof__(sn_upkeep_start) real_start_upkeep __asm__("__real_sn_upkeep_start");
seen_status start_upkeep(sn_mirror *mirror) {
    return may_start_threads ? real_start_upkeep(mirror) : SEEN_OK;
}

/* ---- A log whose operations are counted, and can be held up ---- */

typedef enum operation {
    APPEND,
    READ_LOG,
    READ_SECTORS,
    WRITE_SECTORS,
    OPERATIONS
} operation;

static const sn_log_ops *real_log;
static atomic_uint counts[OPERATIONS];
static atomic_bool is_blocked[OPERATIONS];
static atomic_uint blocked_threads;
static _Thread_local unsigned own_round_trips;

static void pass(operation what) {
    counts[what]++;
    own_round_trips += what == APPEND || what == READ_LOG;
    if (is_blocked[what]) {
        blocked_threads++;
        while (is_blocked[what]) {
            sn_sleep_us(1000);
        }
        blocked_threads--;
    }
}

static seen_status round_trip(sn_store *store, sn_log_round_trip *trip) {
    pass(trip->record != NULL ? APPEND : READ_LOG);
    return real_log->round_trip(store, trip);
}

static seen_status read_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    pass(READ_SECTORS);
    return real_log->read_sectors(store, sectors, count);
}

static seen_status write_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    pass(WRITE_SECTORS);
    return real_log->write_sectors(store, sectors, count);
}

static sn_mirror *mirror_of(seen_filter *filter) {
    return sn_mirror_of(filter->own);
}

/* Opens the filter with that log. There is one such handle at a time. */
static seen_filter *open_watched(uint32_t timeout_ms) {
    static sn_log_ops watched_log;
    seen_options options = creation_options(1000, EXACT); /* so its first table fills */
    options.flags |= SEEN_MIRRORED;
    options.timeout_ms = timeout_ms;
    seen_filter *filter;
    assert_ok(seen_open(test_address, &options, &filter));
    real_log = mirror_of(filter)->log;
    watched_log = *real_log;
    watched_log.round_trip = round_trip;
    watched_log.read_sectors = read_sectors;
    watched_log.write_sectors = write_sectors;
    mirror_of(filter)->log = &watched_log;
    for (size_t i = 0; i < OPERATIONS; i++) {
        counts[i] = 0;
    }
    return filter;
}

/* Adds the numbers below ITEMS, and trims the log, so that the next handle must load sectors. */
static void fill_filter(void) {
    seen_filter *filter = open_watched(0);
    for (uint64_t first = 0; first < ITEMS; first += BATCH) {
        assert_int_equal(count_new(seen_add, filter, first, BATCH), BATCH);
    }
    seen_close(filter);
}

static void assert_stored(uint64_t count) {
    seen_filter *filter;
    assert_ok(seen_open(test_address, NULL, &filter));
    assert_int_equal(count_new(seen_check, filter, 0, count), 0);
    seen_close(filter);
}

static pthread_t start_thread(void *(*work)(void *), void *context) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, work, context), 0);
    return thread;
}

static void join_thread(pthread_t thread) {
    assert_int_equal(pthread_join(thread, NULL), 0);
}

/* ---- Every kind of call at once ---- */

enum {
    FORGET_EVERY = 20, /* batches */
    FORGOTTEN = ITEMS / FORGET_EVERY,
    FIRST_OWN = 2 * ITEMS
};

typedef struct race {
    seen_filter *filters[2];
    atomic_size_t next_number;
    atomic_size_t failures;
    atomic_uchar wins[ITEMS];
    atomic_uchar removals[FORGOTTEN];
} race;

static void expect(race *shared, batch_fn call, seen_filter *filter, uint64_t first,
                   seen_answer expected) {
    seen_answer answers[BATCH];
    shared->failures += ask_range(call, filter, first, BATCH, answers) != SEEN_OK;
    for (size_t i = 0; i < BATCH; i++) {
        shared->failures += answers[i] != expected;
    }
}

/* Forgets items that all threads forget, together with items that only this thread uses. */
static void forget_some(race *shared, seen_filter *filter, size_t number, uint64_t first) {
    uint64_t own = FIRST_OWN + number * BATCH;
    uint64_t numbers[2 * BATCH];
    seen_answer answers[2 * BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        numbers[i] = first + i;
        numbers[BATCH + i] = own + i;
    }
    expect(shared, seen_add, filter, own, SEEN_NEW);
    shared->failures +=
        ask_numbers(seen_forget, filter, numbers, COUNT_OF(numbers), answers) != SEEN_OK;
    for (size_t i = 0; i < BATCH; i++) {
        shared->removals[first + i] += answers[i] == SEEN_OLD;
        shared->failures += answers[BATCH + i] != SEEN_OLD;
    }
    expect(shared, seen_check, shared->filters[0], first, SEEN_NEW);
    expect(shared, seen_check, shared->filters[1], first, SEEN_NEW);
}

/* One thread: it adds every new item, and checks earlier items. Those checks need no round trip, so
 * they run while other threads read the log. The first thread adds through a second handle. */
static void *run_race(void *context) {
    race *shared = context;
    size_t number = shared->next_number++;
    seen_filter *filter = shared->filters[number == 0];
    for (size_t batch = 0; batch < ITEMS / BATCH; batch++) {
        seen_answer added[BATCH];
        shared->failures +=
            ask_range(seen_add, filter, ITEMS + batch * BATCH, BATCH, added) != SEEN_OK;
        for (size_t i = 0; i < BATCH; i++) {
            shared->wins[batch * BATCH + i] += added[i] == SEEN_NEW;
        }
        expect(shared, seen_check, filter, FORGOTTEN + batch * BATCH, SEEN_OLD);
        if (batch % FORGET_EVERY == 3 * number) {
            forget_some(shared, filter, number, batch / FORGET_EVERY * BATCH);
        }
        seen_info info = {.size = sizeof info};
        seen_detail detail = batch % 16 == number ? SEEN_DETAIL_COUNTS : SEEN_DETAIL_CACHED;
        shared->failures += seen_inspect(filter, detail, &info, NULL, NULL) != SEEN_OK;
    }
    return NULL;
}

static void each_item_is_won_once_and_forgotten_once(void **state) {
    (void)state;
    fill_filter();
    race shared = {.filters = {open_watched(0)}};
    assert_ok(seen_open(test_address, NULL, &shared.filters[1]));
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        threads[i] = start_thread(run_race, &shared);
    }
    seen_status loaded = seen_load(shared.filters[0], NULL, NULL);
    for (size_t i = 0; i < THREADS; i++) {
        join_thread(threads[i]);
    }
    assert_ok(loaded);
    assert_int_equal(shared.failures, 0);
    for (size_t item = 0; item < ITEMS; item++) {
        assert_int_equal(shared.wins[item], 1);
        assert_int_equal(shared.removals[item % FORGOTTEN], 1);
    }
    seen_close(shared.filters[1]);
    assert_int_equal(inspect_filter(shared.filters[0], SEEN_DETAIL_COUNTS).items,
                     2 * ITEMS - FORGOTTEN);
    assert_true(counts[READ_SECTORS] > 0 && counts[WRITE_SECTORS] > 0);
    seen_close(shared.filters[0]);
}

/* ---- Calls that wait for each other ---- */

typedef struct adder {
    pthread_t thread;
    seen_filter *filter;
    uint64_t item;
    seen_status status;
    seen_answer answer;
    unsigned round_trips;
} adder;

static void *add_one(void *context) {
    adder *self = context;
    self->status = ask_range(seen_add, self->filter, self->item, 1, &self->answer);
    self->round_trips = own_round_trips;
    return NULL;
}

static bool is_last_in_line(sn_mirror *mirror, const void **last) {
    pthread_mutex_lock(&mirror->mutex);
    bool is_new = mirror->last_call != NULL && mirror->last_call != *last;
    *last = mirror->last_call;
    pthread_mutex_unlock(&mirror->mutex);
    return is_new;
}

/* Starts threads that each add a new item, and returns when all wait for the mirror's holder. */
static void line_up(adder adders[THREADS], seen_filter *filter) {
    const void *last = NULL;
    for (size_t i = 0; i < THREADS; i++) {
        adders[i] = (adder){.filter = filter, .item = ITEMS + i};
        adders[i].thread = start_thread(add_one, &adders[i]);
        await(is_last_in_line(mirror_of(filter), &last));
    }
}

/* Returns how many round trips the threads have made. */
static unsigned assert_all_win(adder *adders, size_t count) {
    unsigned round_trips = 0;
    for (size_t i = 0; i < count; i++) {
        join_thread(adders[i].thread);
        assert_int_equal(adders[i].status, SEEN_OK);
        assert_int_equal(adders[i].answer, SEEN_NEW);
        round_trips += adders[i].round_trips;
    }
    return round_trips;
}

static void threads_that_add_at_once_share_a_round_trip(void **state) {
    (void)state;
    seen_filter *filter = open_watched(0);
    assert_int_equal(count_new(seen_add, filter, 0, 1), 1);
    counts[APPEND] = 0;
    is_blocked[APPEND] = true;
    adder first = {.filter = filter, .item = 1};
    first.thread = start_thread(add_one, &first);
    await(blocked_threads == 1);
    adder others[THREADS];
    line_up(others, filter);
    is_blocked[APPEND] = false;
    unsigned round_trips = assert_all_win(&first, 1) + assert_all_win(others, THREADS);
    assert_int_equal(counts[APPEND], 2);
    assert_in_range(round_trips, 2, 4); /* a mirror that is no longer fresh reads the log first */
    seen_close(filter);
}

static void *load(void *filter) {
    return seen_load(filter, NULL, NULL) == SEEN_OK ? filter : NULL;
}

static void no_thread_times_out_while_another_loads(void **state) {
    (void)state;
    fill_filter();
    seen_filter *filter = open_watched(TIMEOUT_MS);
    is_blocked[READ_SECTORS] = true;
    pthread_t loader = start_thread(load, filter);
    await(blocked_threads == 1);
    adder adders[THREADS];
    line_up(adders, filter);
    sn_sleep_us((uint64_t)(TIMEOUT_MS + 100) * 1000);
    is_blocked[READ_SECTORS] = false;
    (void)assert_all_win(adders, THREADS);
    void *loaded;
    assert_int_equal(pthread_join(loader, &loaded), 0);
    assert_non_null(loaded);
    seen_close(filter);
}

/* ---- The background thread ---- */

/* Adds the numbers below ITEMS, and returns when the background thread is stuck at the operation.
 * That thread holds the mirror while it reads the log, and not while it writes sectors. */
static seen_filter *open_with_stuck_thread(operation what) {
    seen_filter *filter = open_watched(0);
    is_blocked[WRITE_SECTORS] = what == WRITE_SECTORS;
    assert_int_equal(count_new(seen_add, filter, 0, ITEMS), ITEMS);
    is_blocked[what] = true;
    await(blocked_threads == 1);
    return filter;
}

static void calls_go_on_during_a_checkpoint(void **state) {
    (void)state;
    seen_filter *filter = open_with_stuck_thread(WRITE_SECTORS);
    assert_int_equal(count_new(seen_add, filter, ITEMS - BATCH, 2 * BATCH), BATCH);
    assert_int_equal(count_new(seen_forget, filter, 0, BATCH), 0);
    is_blocked[WRITE_SECTORS] = false;
    seen_close(filter);
    filter = open_watched(0);
    assert_int_equal(count_new(seen_check, filter, 0, BATCH), BATCH);
    assert_int_equal(count_new(seen_check, filter, BATCH, ITEMS), 0);
    seen_close(filter);
}

static void *close_filter(void *filter) {
    seen_close(filter);
    return NULL;
}

static void closing_waits_for_the_background_thread(void **state) {
    static const operation operations[] = {READ_LOG, WRITE_SECTORS};
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        seen_filter *filter = open_with_stuck_thread(operations[i]);
        const sn_upkeep *upkeep = &mirror_of(filter)->upkeep;
        pthread_t closer = start_thread(close_filter, filter);
        await(upkeep->must_stop);
        assert_int_equal(pthread_tryjoin_np(closer, NULL), EBUSY);
        is_blocked[operations[i]] = false;
        join_thread(closer);
        assert_stored(ITEMS);
        assert_int_equal(drop_filter(state), 0);
    }
}

typedef struct inheritance {
    seen_filter *filter;
    uint64_t new_item; /* the filter has those before it */
} inheritance;

/* In a child of fork. Returns the number of the step that fails, or 0. */
static int reopen_and_add(void *context) {
#ifdef __SANITIZE_THREAD__
    may_start_threads = false;
#endif
    const inheritance *given = context;
    seen_answer answers[2];
    if (ask_range(seen_check, given->filter, 0, 1, answers) != SEEN_ERR_ARGUMENT) {
        return 1;
    }
    seen_close(given->filter);
    seen_filter *filter;
    if (seen_open(test_address, NULL, &filter) != SEEN_OK) {
        return 2;
    }
    seen_status status = ask_range(seen_add, filter, given->new_item - 1, 2, answers);
    seen_close(filter);
    return status == SEEN_OK && answers[0] == SEEN_OLD && answers[1] == SEEN_NEW ? 0 : 3;
}

static void a_child_of_fork_opens_the_filter_again(void **state) {
    (void)state;
    enum {
        FORKS = 8,
        BETWEEN = 2000 /* items, which keep the background thread checkpointing */
    };
    seen_filter *filter = open_watched(0);
    for (uint64_t first = 0; first < (uint64_t)FORKS * (BETWEEN + 1); first += BETWEEN + 1) {
        unsigned writes = counts[WRITE_SECTORS];
        assert_int_equal(count_new(seen_add, filter, first, BETWEEN), BETWEEN);
        await(counts[WRITE_SECTORS] > writes);
        inheritance given = {filter, first + BETWEEN};
        assert_int_equal(wait_for(spawn(reopen_and_add, &given)), 0);
        assert_int_equal(count_new(seen_add, filter, given.new_item, 1), 0);
    }
    seen_close(filter);
}

static void a_fork_does_not_wait_for_ever_for_the_background_thread(void **state) {
    (void)state;
    inheritance given = {open_with_stuck_thread(READ_LOG), ITEMS};
    assert_int_equal(wait_for(spawn(reopen_and_add, &given)), 0);
    is_blocked[READ_LOG] = false;
    assert_int_equal(count_new(seen_add, given.filter, ITEMS, 2), 1);
    seen_close(given.filter);
    assert_stored(ITEMS + 2);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(each_item_is_won_once_and_forgotten_once),
        filter_test(threads_that_add_at_once_share_a_round_trip),
        filter_test(no_thread_times_out_while_another_loads),
        filter_test(calls_go_on_during_a_checkpoint),
        filter_test(closing_waits_for_the_background_thread),
        filter_test(a_child_of_fork_opens_the_filter_again),
        filter_test(a_fork_does_not_wait_for_ever_for_the_background_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
