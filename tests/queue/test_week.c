/* Simulates a week of a DHT crawler, which hears far more than it can fetch, on the real queue.
 * It prints its figures as lines of a name, a tab and a count, and test_week.py judges them.
 *
 *     test_week ADDRESS oldest|hottest SEED STEP
 *
 * The clock moves STEP minutes at a time. In each step the crawler first makes its attempts, and
 * then offers what it has heard. The linker gives the library this file's clock and random numbers,
 * so a seed always gives the same week. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "place/place.h"
#include "queue/redis/scripts.h"
#include "support/filters.h"
#include "util/system.h"

enum {
    DAY = 24 * 60, /* times are in minutes */
    WEEK = 7 * DAY,
    LONGEST_STEP = 10,
    ITEMS = 10000000,
    SIGHTINGS_A_MINUTE = 3000 / 60,
    ATTEMPTS_AN_HOUR = 400,
    SUCCESS_PERCENT = 30,
    ROOM = 20000,
    MOST_HEARD = 1000,
    /* Items are numbered from 1, by popularity. This one more is heard in every step, and every
     * attempt at it fails. */
    DEAD_ITEM = 0
};

typedef struct item {
    uint16_t sightings; /* the most popular has about 30,000 */
    uint16_t heard_at;
    bool is_fetched;
} item;

static seen_filter *filter;
static item *items;
static uint32_t minute, step;
static uint64_t sighting_seed, outcome_seed, library_seed;

static uint64_t failed_offers;
static uint64_t attempts_by_age[WEEK]; /* since the item was last heard */
static uint64_t dead_attempts_by_minute[WEEK];

/* ---- The clock ---- */

static sn_place redis; /* a way to the server beside the library's; it has no client for a file */
static char digests[SN_SCRIPTS][41];

__typeof__(clock_gettime) read_clock __asm__("__wrap_clock_gettime");
__typeof__(sn_random) seeded_random __asm__("__wrap_sn_random");
__typeof__(sn_script_digest) script_digest __asm__("__wrap_sn_script_digest");

static uint64_t unix_seconds(void) {
    return 1800000000 + UINT64_C(60) * minute;
}

int read_clock(clockid_t clock, struct timespec *now) {
    (void)clock;
    *now = (struct timespec){.tv_sec = (time_t)unix_seconds()};
    return 0;
}

seen_status seeded_random(uint64_t *value) {
    *value = next_random(&library_seed);
    return SEEN_OK;
}

const char *script_digest(sn_script script) {
    return digests[script];
}

/* Gives the server a copy of each script that reads the time from the key `clock`. */
static void load_scripts(void) {
    static const char real_time[] = "call('TIME')";
    for (sn_script script = 0; script < SN_SCRIPTS; script++) {
        const char *text = sn_script_text(script);
        const char *at = strstr(text, real_time);
        assert_non_null(at);
        char *copy;
        assert_true(asprintf(&copy, "%.*s{call('GET', 'clock'), 0}%s", (int)(at - text), text,
                             at + strlen(real_time)) > 0);
        sn_reply *reply;
        assert_ok(sn_client_call(redis.client, &(sn_exchange){0}, &reply, "SCRIPT LOAD %s", copy));
        assert_ok(sn_reply_expect(reply, SN_STRING));
        (void)snprintf(digests[script], sizeof digests[script], "%s", reply->text);
        free(reply);
        free(copy);
    }
}

static void set_clock(uint32_t new_minute) {
    minute = new_minute;
    if (redis.client != NULL) {
        sn_reply *reply;
        assert_ok(sn_client_call(redis.client, &(sn_exchange){0}, &reply, "SET clock %u",
                                 unix_seconds()));
        assert_ok(sn_reply_expect(reply, SN_STATUS));
        free(reply);
    }
}

/* ---- The crawler ---- */

static double random_fraction(uint64_t *seed) {
    return (double)(next_random(seed) >> 11) * 0x1p-53;
}

/* Gives the number k with a chance in proportion to 1 / k. The first draw gives it in proportion to
 * log(1 + 1 / k), and the second corrects that. */
static uint32_t random_item(void) {
    for (;;) {
        double k = floor(pow(ITEMS + 1, random_fraction(&sighting_seed)));
        if (k <= ITEMS && random_fraction(&sighting_seed) * k * log1p(1 / k) <= log(2)) {
            return (uint32_t)k;
        }
    }
}

static void hear_and_offer(void) {
    size_t count = step * SIGHTINGS_A_MINUTE + 1;
    uint32_t numbers[LONGEST_STEP * SIGHTINGS_A_MINUTE + 1];
    seen_item heard[COUNT_OF(numbers)];
    seen_answer answers[COUNT_OF(numbers)];
    for (size_t i = 0; i < count; i++) {
        numbers[i] = i + 1 < count ? random_item() : DEAD_ITEM;
        heard[i] = (seen_item){&numbers[i], sizeof *numbers};
        items[numbers[i]].sightings++;
        items[numbers[i]].heard_at = (uint16_t)minute;
    }
    seen_status status = seen_offer(filter, heard, NULL, count, NULL, answers);
    assert_ok(status == SEEN_ERR_FULL ? SEEN_OK : status);
    for (size_t i = 0; i < count; i++) {
        failed_offers +=
            answers[i] != SEEN_NEW && answers[i] != SEEN_BUSY && answers[i] != SEEN_OLD;
    }
}

/* Returns whether the attempt succeeds. */
static bool attempt(const seen_task *task) {
    uint32_t number;
    assert_int_equal(task->item.size, sizeof number);
    memcpy(&number, task->item.data, sizeof number);
    assert_in_range(number, 0, ITEMS);
    item *tried = &items[number];
    assert_true(tried->sightings > 0 && !tried->is_fetched);
    attempts_by_age[minute - tried->heard_at]++;
    dead_attempts_by_minute[minute] += number == DEAD_ITEM;
    tried->is_fetched = next_random(&outcome_seed) % 100 < SUCCESS_PERCENT && number != DEAD_ITEM;
    return tried->is_fetched;
}

static void take_and_fetch(void) {
    size_t most = (minute + step) * ATTEMPTS_AN_HOUR / 60 - minute * ATTEMPTS_AN_HOUR / 60;
    seen_task *tasks;
    size_t count;
    assert_ok(seen_take(filter, most, NULL, &tasks, &count));
    size_t fetched = 0;
    for (size_t i = 0; i < count; i++) {
        seen_task task = tasks[i];
        if (attempt(&task)) {
            tasks[i] = tasks[fetched];
            tasks[fetched++] = task;
        }
    }
    seen_answer answers[LONGEST_STEP * ATTEMPTS_AN_HOUR / 60 + 1];
    if (fetched > 0) {
        assert_ok(seen_done(filter, tasks, fetched, answers));
    }
    if (fetched < count) {
        assert_ok(seen_fail(filter, tasks + fetched, count - fetched, NULL, answers + fetched));
    }
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(answers[i], i < fetched ? SEEN_NEW : SEEN_YOURS);
    }
    free(tasks);
}

/* ---- The figures ---- */

static uint64_t sum(const uint64_t *counts, size_t length) {
    uint64_t total = 0;
    for (size_t i = 0; i < length; i++) {
        total += counts[i];
    }
    return total;
}

/* Among items that were heard equally often, those that were not fetched count first. */
static uint64_t fetched_of_the_most_heard(void) {
    static uint64_t by_sightings[UINT16_MAX + 1][2];
    for (const item *each = &items[1]; each <= &items[ITEMS]; each++) {
        by_sightings[each->sightings][each->is_fetched]++;
    }
    uint64_t fetched = 0;
    uint64_t left = MOST_HEARD;
    for (size_t sightings = UINT16_MAX; left > 0; sightings--) {
        for (size_t is_fetched = 0; is_fetched < 2; is_fetched++) {
            uint64_t count = by_sightings[sightings][is_fetched];
            count = count < left ? count : left;
            fetched += is_fetched * count;
            left -= count;
        }
    }
    return fetched;
}

static uint64_t median_age(void) {
    uint64_t half = sum(attempts_by_age, WEEK) / 2;
    size_t age = 0;
    for (uint64_t so_far = attempts_by_age[0]; so_far < half;) {
        so_far += attempts_by_age[++age];
    }
    return age;
}

static uint64_t most_dead_attempts_in_a_day(void) {
    uint64_t most = 0;
    for (size_t first = 0; first + DAY <= WEEK; first++) {
        uint64_t count = sum(&dead_attempts_by_minute[first], DAY);
        most = count > most ? count : most;
    }
    return most;
}

static void print_figure(const char *name, uint64_t count) {
    printf("%s\t%" PRIu64 "\n", name, count);
}

static void print_figures(void) {
    seen_queue_info info = {.size = sizeof info};
    assert_ok(seen_inspect_queue(filter, &info, NULL, NULL));
    assert_int_equal(info.refused, failed_offers);
    assert_int_equal(info.done + info.failed, sum(attempts_by_age, WEEK));
    print_figure("fetched of the most heard", fetched_of_the_most_heard());
    print_figure("median minutes from last heard to tried", median_age());
    print_figure("failed offers", failed_offers);
    print_figure("attempts", info.done + info.failed);
    print_figure("fetched", info.done);
    print_figure("dropped", info.dropped);
    print_figure("given up", info.given_up);
    print_figure("unfinished", info.waiting + info.delayed + info.running);
    print_figure("attempts at the dead item", sum(dead_attempts_by_minute, WEEK));
    print_figure("most attempts at the dead item in a day", most_dead_attempts_in_a_day());
}

int main(int argc, char **argv) {
    (void)setenv("CMOCKA_TEST_ABORT", "1", 1); /* or an assertion outside a test would not print */
    assert_int_equal(argc, 5);
    bool is_hottest = strcmp(argv[2], "hottest") == 0;
    assert_true(is_hottest || strcmp(argv[2], "oldest") == 0);
    step = (uint32_t)strtoul(argv[4], NULL, 10);
    assert_in_range(step, 1, LONGEST_STEP);
    uint64_t seed = strtoull(argv[3], NULL, 10);
    sighting_seed = next_random(&seed);
    outcome_seed = next_random(&seed);
    library_seed = next_random(&seed);
    items = calloc(ITEMS + 1, sizeof *items);
    assert_non_null(items);
    assert_ok(sn_place_init(&redis, argv[1], &(seen_options){.timeout_ms = 60000}));
    if (redis.client != NULL) {
        load_scripts();
    }
    set_clock(0);

    filter = create_filter(argv[1], 100000, EXACT);
    seen_terms policy = {.size = sizeof policy,
                         .order = is_hottest ? SEEN_HOTTEST : SEEN_OLDEST,
                         .max_waiting = ROOM};
    assert_ok(seen_set_queue_policy(filter, &policy));
    for (uint32_t next = 0; next < WEEK; next += step) {
        set_clock(next);
        take_and_fetch();
        hear_and_offer();
    }
    print_figures();
    seen_close(filter);
    sn_place_free(&redis);
    free(items);
    return 0;
}
