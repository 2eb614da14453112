/* A user's program from the time of release 1.1, which makes every call that 1.1 added. It must
 * run on every later libseen.so.1.
 *
 *   program PLACE NAME
 *
 * PLACE is a folder or a Redis URL, and has no filter named NAME yet. The program also makes files
 * in its working folder. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "seen.h" /* the frozen copy beside this file */

/* Left alone, the linker would take each function's newest version, which an old program lacks. */
#define RELEASED(name, version) __asm__(".symver " #name ", " #name "@SEEN_" #version)
RELEASED(seen_add_one, 1);
RELEASED(seen_check_one, 1);
RELEASED(seen_close, 1);
RELEASED(seen_copy, 1);
RELEASED(seen_drop, 1);
RELEASED(seen_inspect, 1);
RELEASED(seen_last_error, 1);
RELEASED(seen_open, 1);
RELEASED(seen_ask, 1.1);
RELEASED(seen_connect, 1.1);
RELEASED(seen_describe, 1.1);
RELEASED(seen_disconnect, 1.1);
RELEASED(seen_done, 1.1);
RELEASED(seen_drop_in, 1.1);
RELEASED(seen_extend, 1.1);
RELEASED(seen_fail, 1.1);
RELEASED(seen_get_counters, 1.1);
RELEASED(seen_get_counters_in, 1.1);
RELEASED(seen_inspect_queue, 1.1);
RELEASED(seen_inspect_queue_r, 1.1);
RELEASED(seen_inspect_r, 1.1);
RELEASED(seen_list_in, 1.1);
RELEASED(seen_load, 1.1);
RELEASED(seen_offer, 1.1);
RELEASED(seen_open_fallback, 1.1);
RELEASED(seen_open_in, 1.1);
RELEASED(seen_open_r, 1.1);
RELEASED(seen_ping, 1.1);
RELEASED(seen_plan_items, 1.1);
RELEASED(seen_put_back, 1.1);
RELEASED(seen_save_mirror, 1.1);
RELEASED(seen_show_address, 1.1);
RELEASED(seen_spare_memory, 1.1);
RELEASED(seen_take, 1.1);
RELEASED(seen_take_r, 1.1);

enum {
    CAPACITY = 1000,
    EXPANSION = 4,
    TIMEOUT_MS = 30000,
    DAY_MS = 86400000,
    BATCH = 3,
    GUARD_SIZE = 256,
    GUARD_BYTE = 0xa5
};
static const double error_rate = 1e-9;
static const seen_item abc[BATCH] = {{"a", 1}, {"b", 1}, {"c", 1}};
static const seen_item peers[BATCH] = {{"a 1", 3}, {"b 2", 3}, {"c 3", 3}};
static const uint64_t offsets[BATCH + 1] = {0, 1, 2, 3};

/* ---- All that the library is given ends at guard bytes ---- */

/* They are not zero, so a library that reads a newer option from them goes wrong too. */
#define GUARDED(declaration)                                                                       \
    static struct {                                                                                \
        declaration;                                                                               \
        unsigned char guard[GUARD_SIZE];                                                           \
    }
GUARDED(seen_options is) options;
GUARDED(seen_terms is) terms;
GUARDED(seen_batch is) batch;
GUARDED(seen_info is) info;
GUARDED(seen_queue_info is) queue;
GUARDED(seen_place_info is) place_info;
GUARDED(seen_counters is) counters;
GUARDED(seen_error is) error;
GUARDED(seen_answer is[BATCH]) answers;

static const struct {
    const char *name;
    unsigned char *bytes;
} guards[] = {{"seen_options", options.guard},   {"seen_terms", terms.guard},
              {"seen_batch", batch.guard},       {"seen_info", info.guard},
              {"seen_queue_info", queue.guard},  {"seen_place_info", place_info.guard},
              {"seen_counters", counters.guard}, {"seen_error", error.guard},
              {"the answers", answers.guard}};
enum {
    GUARDS = sizeof guards / sizeof *guards
};

static void check(bool holds, const char *text, int line) {
    for (size_t i = 0; i < GUARDS; i++) {
        for (size_t at = 0; at < GUARD_SIZE; at++) {
            if (guards[i].bytes[at] != GUARD_BYTE) {
                (void)fprintf(stderr, "line %d: a write past %s\n", line, guards[i].name);
                _Exit(1);
            }
        }
    }
    if (!holds) {
        (void)fprintf(stderr, "line %d: not %s\nlast error: %s\n", line, text, seen_last_error());
        _Exit(1);
    }
}
#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == SEEN_OK)

/* Fills a struct with rubbish, so that a field which the library leaves alone shows. */
static void *blank(void *bytes, uint32_t size) {
    memset(bytes, GUARD_BYTE, size);
    memcpy(bytes, &size, sizeof size);
    return bytes;
}
#define BLANK(guarded) blank(&(guarded).is, sizeof((guarded).is))

static const seen_options *with(seen_options wanted) {
    options.is = wanted;
    options.is.size = sizeof options.is;
    options.is.timeout_ms = TIMEOUT_MS;
    return &options.is;
}

static const seen_options *creating(uint32_t flags, uint64_t expansion) {
    return with((seen_options){.flags = SEEN_CREATE | flags,
                               .capacity = CAPACITY,
                               .error_rate = error_rate,
                               .expansion = expansion});
}

static const seen_terms *allowing(uint32_t attempts) {
    terms.is = (seen_terms){.size = sizeof terms.is,
                            .attempts = attempts,
                            .backoff_ms = DAY_MS,
                            .lease_ms = DAY_MS,
                            .max_waiting = CAPACITY};
    return &terms.is;
}

static bool answered(seen_answer first, seen_answer second, seen_answer third) {
    bool same = answers.is[0] == first && answers.is[1] == second && answers.is[2] == third;
    memset(answers.is, GUARD_BYTE, sizeof answers.is);
    return same;
}

/* Makes a flat call on three items, one for each character of `items`. */
static seen_status ask(seen_filter *filter, seen_verb verb, const char *items) {
    batch.is = (seen_batch){.size = sizeof batch.is,
                            .verb = verb,
                            .count = BATCH,
                            .items = items,
                            .offsets = offsets,
                            .terms = allowing(1),
                            .owner = "worker",
                            .duration_ms = DAY_MS};
    return seen_ask(filter, &batch.is, answers.is, &error.is);
}

/* ---- Callbacks ---- */

static int cross_off(void *context, const seen_item *items, size_t count) {
    const char **wanted = context;
    for (size_t i = 0; i < count && *wanted != NULL; i++) {
        if (items[i].size == strlen(*wanted) &&
            memcmp(items[i].data, *wanted, items[i].size) == 0) {
            *wanted = NULL;
        }
    }
    return 0;
}

static void add_up_calls(void *context, seen_item name, const seen_counters *each) {
    CHECK(name.size > 0 && each->size >= sizeof *each);
    *(uint64_t *)context += each->calls;
}

/* ---- The calls ---- */

static void use_no_filter(void) {
    char shown[64];
    CHECK(seen_spare_memory() > 0);
    seen_show_address("redis://:secret@host:1#crawl", shown, sizeof shown);
    CHECK(strstr(shown, "host:1") != NULL && strstr(shown, "secret") == NULL);

    OK(seen_plan_items(creating(0, EXPANSION), 2 * (uint64_t)CAPACITY, BLANK(info)));
    CHECK(info.is.size == sizeof info.is && info.is.layers == 2 && info.is.expansion == EXPANSION);
    CHECK(info.is.next_step_items > 2 * (uint64_t)CAPACITY && info.is.next_step_bytes > 0);
    CHECK(info.is.rollbacks == 0 && info.is.promoted == 0 && info.is.log_bytes == 0);
}

static void use_flat_calls(seen_filter *filter) {
    OK(ask(filter, SEEN_VERB_ADD, "xyx"));
    CHECK(answered(SEEN_NEW, SEEN_NEW, SEEN_OLD));
    OK(ask(filter, SEEN_VERB_CHECK, "xyz"));
    CHECK(answered(SEEN_OLD, SEEN_OLD, SEEN_NEW));
    OK(ask(filter, SEEN_VERB_CLAIM, "xyz"));
    CHECK(answered(SEEN_OLD, SEEN_OLD, SEEN_NEW));
    OK(ask(filter, SEEN_VERB_RELEASE, "xyz"));
    CHECK(answered(SEEN_BUSY, SEEN_BUSY, SEEN_YOURS));
    OK(seen_inspect_r(filter, SEEN_DETAIL_COUNTS, BLANK(info), &error.is));
    CHECK(info.is.items == 2 && info.is.expansion == EXPANSION && info.is.name[0] != '\0');
}

static void use_counters(seen_place *place, seen_filter *filter) {
    OK(seen_get_counters(filter, BLANK(counters)));
    CHECK(counters.is.size == sizeof counters.is && counters.is.failed_calls == 0);
    CHECK(counters.is.calls == 4 && counters.is.answers[SEEN_VERB_ADD][SEEN_NEW] == 2);
    CHECK(counters.is.tasks_taken == 0 && counters.is.fallback_hits == 0);
    uint64_t calls = 0;
    OK(seen_get_counters_in(place, BLANK(counters), add_up_calls, &calls));
    CHECK(counters.is.calls == 4 && calls == 4);
}

static void use_queue(seen_filter *filter) {
    seen_task *tasks;
    size_t count;
    OK(seen_offer(filter, abc, peers, BATCH, allowing(2), answers.is));
    CHECK(answered(SEEN_NEW, SEEN_NEW, SEEN_NEW));
    OK(seen_take(filter, BATCH, allowing(2), &tasks, &count));
    CHECK(count == BATCH);
    for (size_t i = 0; i < count; i++) {
        CHECK(tasks[i].item.size == 1 && tasks[i].payload.size == 3);
        CHECK(memcmp(tasks[i].item.data, tasks[i].payload.data, 1) == 0);
        CHECK(tasks[i].attempt == 1 && tasks[i].sightings == 1 && tasks[i].token != 0);
    }
    OK(seen_extend(filter, tasks, BATCH, allowing(2), answers.is));
    CHECK(answered(SEEN_YOURS, SEEN_YOURS, SEEN_YOURS));
    OK(seen_put_back(filter, tasks, BATCH, answers.is));
    CHECK(answered(SEEN_YOURS, SEEN_YOURS, SEEN_YOURS));
    free(tasks);

    OK(seen_take_r(filter, BATCH, allowing(2), &tasks, &count, &error.is));
    CHECK(count == BATCH);
    OK(seen_done(filter, &tasks[0], 1, &answers.is[0]));
    OK(seen_fail(filter, &tasks[1], 1, allowing(2), &answers.is[1]));
    OK(seen_fail(filter, &tasks[2], 1, allowing(1), &answers.is[2]));
    CHECK(answered(SEEN_NEW, SEEN_YOURS, SEEN_YOURS));
    const char *given_up = tasks[2].payload.data;
    OK(seen_inspect_queue(filter, BLANK(queue), cross_off, (void *)&given_up));
    CHECK(given_up == NULL && queue.is.size == sizeof queue.is);
    free(tasks);

    OK(ask(filter, SEEN_VERB_OFFER, "xqq"));
    CHECK(answered(SEEN_OLD, SEEN_NEW, SEEN_BUSY));
    OK(seen_inspect_queue_r(filter, BLANK(queue), &error.is));
    CHECK(queue.is.waiting == 1 && queue.is.delayed == 1 && queue.is.running == 0);
    CHECK(queue.is.given_up == 1 && queue.is.unrecorded == 0);
}

static void use_mirror(seen_place *place, const char *name) {
    seen_filter *filter;
    OK(seen_open_in(place, name, strlen(name), creating(SEEN_MIRRORED, 0), &filter));
    OK(seen_load(filter, NULL, NULL));
    OK(ask(filter, SEEN_VERB_ADD, "xyx"));
    CHECK(answered(SEEN_NEW, SEEN_NEW, SEEN_OLD));
    OK(seen_inspect(filter, SEEN_DETAIL_COUNTS, BLANK(info), NULL, NULL));
    CHECK((info.is.flags & SEEN_INFO_MIRRORED) && info.is.log_bytes > 0);
    OK(seen_save_mirror(filter, "mirror.seen"));
    seen_close(filter);
    OK(seen_drop_in(place, name, strlen(name)));

    OK(seen_open("mirror.seen", NULL, &filter));
    OK(ask(filter, SEEN_VERB_CHECK, "xyz"));
    CHECK(answered(SEEN_OLD, SEEN_OLD, SEEN_NEW));
    seen_close(filter);
    OK(seen_drop("mirror.seen", NULL));
}

/* `older` holds "x". */
static void use_promotion(seen_filter *older) {
    seen_place *place;
    seen_filter *filter;
    seen_answer answer;
    OK(seen_copy(older, "older.seen", NULL, 0, NULL, NULL));
    OK(seen_connect("newer.seen",
                    with((seen_options){.flags = SEEN_PROMOTE, .fallback = "older.seen"}), &place));
    OK(seen_open_fallback(place, NULL, 0, &filter));
    OK(seen_check_one(filter, "x", 1, &answer));
    CHECK(answer == SEEN_OLD);
    seen_close(filter);

    OK(seen_open_in(place, NULL, 0, creating(0, 0), &filter));
    seen_disconnect(place);
    OK(seen_add_one(filter, "x", 1, &answer));
    CHECK(answer == SEEN_OLD);
    OK(seen_inspect(filter, SEEN_DETAIL_COUNTS, BLANK(info), NULL, NULL));
    CHECK(info.is.promoted == 1 && info.is.items == 1);
    seen_close(filter);
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < GUARDS; i++) {
        memset(guards[i].bytes, GUARD_BYTE, GUARD_SIZE);
    }
    CHECK(argc == 3);
    const char *name = argv[2];
    bool on_redis = strstr(argv[1], "://") != NULL;
    seen_place *place;
    seen_filter *filter;

    use_no_filter();
    CHECK(seen_open_r("missing.seen", NULL, &filter, &error.is) == SEEN_ERR_NOT_FOUND);
    CHECK(strstr(error.is.message, "missing.seen") != NULL);

    OK(seen_connect(argv[1], with((seen_options){.flags = SEEN_FAIL_FAST}), &place));
    OK(seen_ping(place));
    OK(seen_describe(place, SEEN_DETAIL_COUNTS, BLANK(place_info)));
    CHECK(place_info.is.flags == (on_redis ? SEEN_PLACE_REDIS : 0));
    CHECK(place_info.is.timeout_ms == TIMEOUT_MS && (place_info.is.masters > 0) == on_redis);

    OK(seen_open_in(place, name, strlen(name), creating(0, EXPANSION), &filter));
    const char *unlisted = name;
    OK(seen_list_in(place, cross_off, (void *)&unlisted));
    CHECK(unlisted == NULL);
    use_flat_calls(filter);
    use_counters(place, filter);
    use_queue(filter);
    use_promotion(filter);
    seen_close(filter);
    OK(seen_drop_in(place, name, strlen(name)));
    if (on_redis) {
        use_mirror(place, name);
    }
    seen_disconnect(place);
    puts("done");
    return 0;
}
