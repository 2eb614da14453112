/* How the queue beside a file is stored: its index of names, its use of the disk, and what a kill
 * or a copy of its files leaves. */
#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#include "support/children.h"
#include "support/file_queue.h"

enum {
    MIB = 1 << 20,
    PAGE = 4096,
    BATCH = 1000,
    CAPACITY = 100000
};

static uint64_t filter_id;
static _Atomic uint64_t *progress; /* of a child process */

static seen_filter *create(void) {
    seen_filter *filter = create_filter(test_address, CAPACITY, EXACT);
    filter_id = inspect_filter(filter, SEEN_DETAIL_CACHED).id;
    *progress = 0;
    return filter;
}

static seen_filter *reopen(seen_filter *filter) {
    seen_close(filter);
    assert_ok(seen_open(test_address, NULL, &filter));
    return filter;
}

static uint64_t size_of(const char *suffix) {
    struct stat file;
    assert_int_equal(stat(queue_file(test_address, filter_id, suffix).text, &file), 0);
    return (uint64_t)file.st_size;
}

/* Runs SQL on a connection of its own. Returns the first number that it gives, or -1 on failure. */
static int64_t run_sql(const char *sql) {
    sqlite3 *connection;
    sqlite3_stmt *statement = NULL;
    assert_int_equal(sqlite3_open(queue_file(test_address, filter_id, "").text, &connection), 0);
    int code = sqlite3_prepare_v2(connection, sql, -1, &statement, NULL);
    code = code == SQLITE_OK ? sqlite3_step(statement) : code;
    int64_t result = code == SQLITE_ROW    ? sqlite3_column_int64(statement, 0)
                     : code == SQLITE_DONE ? 0
                                           : -1;
    sqlite3_finalize(statement);
    sqlite3_close(connection);
    return result;
}

static void ignore_finding(void *context, seen_severity severity, const char *topic,
                           const char *message) {
    (void)context, (void)severity, (void)topic, (void)message;
}

/* ---- The index of names ---- */

enum {
    NUMBERS = 60000
};

/* Offers or removes some random numbers, and checks the answers against `is_queued`. */
static void change_some(seen_filter *filter, bool *is_queued, unsigned *seed) {
    static uint64_t numbers[BATCH];
    static seen_item items[BATCH];
    static seen_answer answers[BATCH];
    size_t count = 1 + (size_t)rand_r(seed) % (rand_r(seed) % 2 ? BATCH : 3);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = (uint64_t)rand_r(seed) % NUMBERS;
        items[i] = (seen_item){&numbers[i], sizeof numbers[i]};
    }
    bool offers = rand_r(seed) % 3 > 0;
    uint64_t removed = 0;
    assert_ok(offers ? seen_offer(filter, items, NULL, count, NULL, answers)
                     : seen_remove_entries(filter, SEEN_ANY_STATE, items, count, &removed));
    for (size_t i = 0; i < count; i++) {
        assert_true(!offers || answers[i] == (is_queued[numbers[i]] ? SEEN_BUSY : SEEN_NEW));
        removed -= !offers && is_queued[numbers[i]];
        is_queued[numbers[i]] = offers;
    }
    assert_int_equal(removed, 0);
}

/* The third handle works in bursts, so whole merges pass it by. */
static void handles_find_each_name_through_merges(void **state) {
    (void)state;
    seen_filter *filters[] = {create(), reopen(NULL), reopen(NULL)};
    static bool is_queued[NUMBERS];
    unsigned seed = 1;
    for (int step = 1; step <= 600; step++) {
        if (step % 50 == 0) {
            filters[1] = reopen(filters[1]);
        }
        if (step == 30) {
            assert_ok(seen_clear(filters[0]));
            memset(is_queued, 0, sizeof is_queued);
        }
        change_some(filters[step % 200 >= 160 ? 2 : rand_r(&seed) % 2], is_queued, &seed);
    }
    int64_t entries = run_sql("SELECT count(*) FROM entries");
    assert_in_range(run_sql("SELECT count(*) FROM names"), entries * 2 / 3, entries * 4 / 3);
    assert_in_range(run_sql("SELECT total(length(changes)) / 12 FROM name_log"), 0, 12000);
    for (size_t i = 0; i < 3; i++) {
        seen_close(filters[i]);
    }
}

static void a_damaged_index_is_an_error_until_it_is_repaired(void **state) {
    static const char *const damages[] = {"UPDATE name_log SET changes = x'00'",
                                          "UPDATE name_log SET number = 7",
                                          "UPDATE name_merge SET changes = 1000",
                                          "UPDATE name_merge SET slices = -1",
                                          "DELETE FROM name_merge",
                                          "DROP TABLE names"};
    for (size_t i = 0; i < sizeof damages / sizeof *damages; i++) {
        seen_filter *filter = create();
        assert_ok(offer_range(filter, 0, 10));
        assert_int_equal(run_sql(damages[i]), 0);
        filter = reopen(filter);
        assert_status(offer_range(filter, 5, 10), SEEN_ERR_FORMAT);
        assert_ok(seen_doctor(filter, 1, ignore_finding, NULL));
        assert_ok(offer_range(filter, 5, 10));
        assert_ok(expect_waiting(test_address, 15, 15));
        seen_close(filter);
        drop_filter(state);
    }
}

/* Each damage costs at most the entries of the page that it hits, and of one beside that. */
static void a_repair_saves_what_a_damaged_database_still_has(void **state) {
    static const uint8_t zeros[PAGE];
    for (int damage = 0; damage < 3; damage++) {
        seen_filter *filter = create();
        assert_ok(offer_range(filter, 0, BATCH));
        filter = reopen(filter);
        off_t size = (off_t)size_of("");
        off_t index =
            PAGE * (run_sql("SELECT rootpage FROM sqlite_master WHERE name = 'names'") - 1);
        int fd = open(queue_file(test_address, filter_id, "").text, O_WRONLY | O_CLOEXEC);
        assert_true(damage == 0
                        ? ftruncate(fd, size - PAGE) == 0
                        : pwrite(fd, zeros, PAGE, damage == 1 ? index : 10L * PAGE) == PAGE);
        assert_int_equal(close(fd), 0);
        assert_status(offer_range(filter, 0, BATCH + 1), SEEN_ERR_FORMAT);
        assert_ok(seen_doctor(filter, 1, ignore_finding, NULL));
        assert_true(size_of("-damaged") > 0);
        assert_ok(expect_waiting(test_address, damage == 1 ? BATCH : BATCH - 100, BATCH));
        assert_ok(offer_range(filter, 0, BATCH));
        assert_ok(expect_waiting(test_address, BATCH, BATCH));
        seen_close(filter);
        drop_filter(state);
    }
}

static void delayed_entries_are_counted_by_when_they_are_due(void **state) {
    (void)state;
    seen_filter *filter = create();
    for (uint64_t number = 0; number < 6; number++) {
        seen_terms terms = {.size = sizeof terms, .delay_ms = number < 4 ? 1 : 3600000 * number};
        assert_ok(seen_offer(filter, &(seen_item){&number, sizeof number}, NULL, 1, &terms,
                             &(seen_answer){0}));
    }
    assert_ok(offer_range(filter, 0, 6));
    assert_ok(
        seen_remove_entries(filter, SEEN_ANY_STATE, &(seen_item){&(uint64_t){5}, 8}, 1, NULL));
    assert_int_equal(run_sql("SELECT count(*) FROM delays WHERE entries < 1"), 0);
    /* The first count is mostly within the period in which the four are due, and the second is not.
     */
    for (useconds_t pause = 2000; pause <= 1100000; pause *= 550) {
        usleep(pause);
        seen_queue_info info = {.size = sizeof info};
        assert_ok(seen_inspect_queue(filter, &info, NULL, NULL));
        assert_int_equal(info.waiting, 4);
        assert_int_equal(info.delayed, 1);
    }
    seen_close(filter);
}

static void a_worker_of_release_1_1_cannot_make_its_tables(void **state) {
    (void)state;
    seen_filter *filter = create();
    assert_ok(offer_range(filter, 0, 1));
    assert_int_equal(run_sql("SELECT count(*) FROM entries"), 1);
    assert_int_equal(run_sql("CREATE INDEX IF NOT EXISTS by_time ON entries (kind, time)"), -1);
    assert_int_equal(run_sql("SELECT hash FROM entries"), -1);
    assert_int_equal(run_sql("DELETE FROM given_up"), -1);
    seen_close(filter);
}

/* ---- The disk ---- */

static void offer_large(seen_filter *filter, uint64_t number) {
    static const char payload[MIB / 8];
    assert_ok(seen_offer(filter, &(seen_item){&number, sizeof number},
                         &(seen_item){payload, sizeof payload}, 1, NULL, &(seen_answer){0}));
}

static int count_for_ever(void *unused) {
    (void)unused;
    seen_filter *filter;
    seen_queue_info info = {.size = sizeof info};
    bool works = seen_open(test_address, NULL, &filter) == SEEN_OK;
    while (works && seen_inspect_queue(filter, &info, NULL, NULL) == SEEN_OK) {
        ++*progress;
    }
    return 1;
}

static void the_log_stays_short_beside_busy_readers(void **state) {
    (void)state;
    seen_close(create());
    pid_t readers[] = {spawn(count_for_ever, NULL), spawn(count_for_ever, NULL)};
    seen_filter *filter = reopen(NULL);
    while (*progress == 0) {
        usleep(1000);
    }
    for (uint64_t number = 0; number < 512; number++) {
        offer_large(filter, number);
        assert_in_range(size_of("-wal"), 0, 52 * MIB);
    }
    kill_and_reap(readers[0]);
    kill_and_reap(readers[1]);
    seen_close(filter);
    assert_in_range(size_of(""), 64 * MIB, 68 * MIB);
    assert_int_equal(size_of("-wal"), 0);
}

static void drain(seen_filter *filter) {
    for (size_t count = 1; count > 0;) {
        seen_task *tasks;
        seen_answer answers[10];
        assert_ok(seen_take(filter, 10, NULL, &tasks, &count));
        assert_ok(seen_done(filter, tasks, count, answers));
        free(tasks);
    }
}

static void disk_is_given_back_after_a_drain_and_after_a_clear(void **state) {
    (void)state;
    seen_filter *filter = create();
    for (uint64_t round = 0; round < 2; round++) {
        for (uint64_t number = 0; number < 160; number++) {
            offer_large(filter, 1000 * round + number);
        }
        assert_in_range(size_of("") + size_of("-wal"), 20 * MIB, 64 * MIB);
        if (round == 0) {
            drain(filter);
        } else {
            assert_ok(seen_clear(filter));
        }
        assert_in_range(size_of("") + size_of("-wal"), 0, MIB);
    }
    seen_close(filter);
}

static void an_idle_worker_cuts_the_log_off(void **state) {
    (void)state;
    seen_filter *filter = create();
    for (uint64_t number = 0; number < 16; number++) {
        offer_large(filter, number);
    }
    drain(filter);
    assert_int_equal(utime(queue_file(test_address, filter_id, "-wal").text, &(struct utimbuf){0}),
                     0);
    drain(filter);
    assert_in_range(size_of("") + size_of("-wal"), 0, MIB);
    seen_close(filter);
}

/* ---- Kills and copies ---- */

static void copy_file(const char *from, const char *to) {
    int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source >= 0) {
        int sink = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        assert_true(sink >= 0);
        while (sendfile(sink, source, NULL, MIB) > 0) {
        }
        assert_int_equal(close(source) | close(sink), 0);
    }
}

/* Copies the filter, its database and perhaps its log, and returns what expect_waiting says of the
 * copy. */
static seen_status check_copy(bool with_log, uint64_t least, uint64_t most) {
    char copy[PATH_MAX / 2];
    (void)snprintf(copy, sizeof copy, "%s.copy", test_address);
    copy_file(test_address, copy);
    copy_file(queue_file(test_address, filter_id, "").text, queue_file(copy, filter_id, "").text);
    if (with_log) {
        copy_file(queue_file(test_address, filter_id, "-wal").text,
                  queue_file(copy, filter_id, "-wal").text);
    }
    seen_status status = expect_waiting(copy, least, most);
    assert_ok(seen_drop(copy, NULL));
    return status;
}

static int offer_twice(void *unused) {
    (void)unused;
    seen_filter *filter;
    if (seen_open(test_address, NULL, &filter) != SEEN_OK || !start_tracing()) {
        return 1;
    }
    while (*progress < 2 && offer_range(filter, *progress, 1) == SEEN_OK) {
        ++*progress;
    }
    seen_close(filter);
    return *progress != 2;
}

/* The child makes the database, offers, and closes it. A copy without the log may lack entries, but
 * must then say so. */
static void a_kill_at_any_system_call_loses_nothing(void **state) {
    int loud_copies = 0;
    bool was_killed = true;
    for (int calls = 1; was_killed; calls += 5) {
        seen_close(create());
        was_killed = kill_after_calls(spawn(offer_twice, NULL), calls);
        assert_ok(check_copy(true, *progress, *progress + 1));
        seen_status status = check_copy(false, *progress, *progress + 1);
        assert_true(status == SEEN_OK ||
                    (was_killed && (status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT)));
        loud_copies += status == SEEN_ERR_LOST;
        assert_ok(expect_waiting(test_address, *progress, *progress + 1));
        seen_filter *filter = reopen(NULL);
        assert_ok(offer_range(filter, 0, 3));
        seen_close(filter);
        assert_ok(expect_waiting(test_address, 3, 3));
        drop_filter(state);
    }
    assert_true(loud_copies > 0);
}

static int offer_twice_and_die(void *unused) {
    (void)unused;
    seen_filter *filter;
    return seen_open(test_address, NULL, &filter) != SEEN_OK ||
           offer_range(filter, 0, 1) != SEEN_OK || offer_range(filter, 1, 1) != SEEN_OK ||
           raise(SIGKILL);
}

/* A power cut can take the log's end, but leaves its beginning, which is synced. */
static void a_log_that_is_cut_short_is_no_error_but_a_missing_one_is(void **state) {
    for (int is_missing = 0; is_missing < 2; is_missing++) {
        seen_filter *filter = create();
        assert_ok(offer_range(filter, 2, 1));
        seen_close(filter);
        assert_true(WIFSIGNALED(wait_for(spawn(offer_twice_and_die, NULL))));
        file_path wal = queue_file(test_address, filter_id, "-wal");
        assert_int_equal(
            is_missing ? unlink(wal.text) : truncate(wal.text, (off_t)size_of("-wal") - PAGE), 0);
        for (int reader = 0; reader < 2; reader++) {
            assert_status(expect_waiting(test_address, 2, 2), is_missing ? SEEN_ERR_LOST : SEEN_OK);
        }
        filter = reopen(NULL);
        if (is_missing) {
            assert_status(offer_range(filter, 0, 2), SEEN_ERR_LOST);
            assert_ok(seen_doctor(filter, 1, ignore_finding, NULL));
        }
        assert_ok(offer_range(filter, 0, 2));
        seen_close(filter);
        assert_ok(expect_waiting(test_address, 3, 3));
        drop_filter(state);
    }
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    progress = shared_memory(sizeof *progress);
    const struct CMUnitTest tests[] = {
        filter_test(handles_find_each_name_through_merges),
        filter_test(a_damaged_index_is_an_error_until_it_is_repaired),
        filter_test(a_repair_saves_what_a_damaged_database_still_has),
        filter_test(delayed_entries_are_counted_by_when_they_are_due),
        filter_test(a_worker_of_release_1_1_cannot_make_its_tables),
        filter_test(the_log_stays_short_beside_busy_readers),
        filter_test(disk_is_given_back_after_a_drain_and_after_a_clear),
        filter_test(an_idle_worker_cuts_the_log_off),
        filter_test(a_kill_at_any_system_call_loses_nothing),
        filter_test(a_log_that_is_cut_short_is_no_error_but_a_missing_one_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
