/* A user's program from the time of the first release. It must run on every later libseen.so.1.
 *
 *   program ADDRESS SPARE [SERVER NAME SET]
 *
 * No filter is at ADDRESS or SPARE yet. On Redis, ADDRESS is NAME on SERVER, and SET is the address
 * of a set that holds "a" and "bc". */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "seen.h" /* the frozen copy beside this file */

/* Left alone, the linker would take each function's newest version, which an old program lacks. */
#define RELEASED(name) __asm__(".symver " #name ", " #name "@SEEN_1")
RELEASED(seen_add);
RELEASED(seen_add_one);
RELEASED(seen_check);
RELEASED(seen_check_one);
RELEASED(seen_claim);
RELEASED(seen_clear);
RELEASED(seen_close);
RELEASED(seen_copy);
RELEASED(seen_doctor);
RELEASED(seen_drop);
RELEASED(seen_inspect);
RELEASED(seen_last_error);
RELEASED(seen_list);
RELEASED(seen_merge);
RELEASED(seen_open);
RELEASED(seen_parse_infohash);
RELEASED(seen_plan);
RELEASED(seen_release);
RELEASED(seen_scan);
RELEASED(seen_version);

enum {
    CAPACITY = 1000,
    MAX_SIZE = 1 << 20,
    DAY_MS = 86400000,
    BATCH = 3,
    THREADS = 4,
    RACED = 200,
    GUARD_SIZE = 256,
    GUARD_BYTE = 0xa5
};
static const double error_rate = 1e-9;
static const char hex[] = "000102030405060708090a0b0c0d0e0f10111213";
static const seen_item abc[BATCH] = {{"a", 1}, {"b\0b", 3}, {"c", 1}};
static const seen_item xyz[BATCH] = {{"x", 1}, {"y", 1}, {"z", 1}};

/* ---- All that the library is given ends at guard bytes ---- */

/* They are not zero, so a library that reads a newer option from them goes wrong too. */
#define GUARDED(declaration)                                                                       \
    static struct {                                                                                \
        declaration;                                                                               \
        unsigned char guard[GUARD_SIZE];                                                           \
    }
GUARDED(seen_options is) options;
GUARDED(seen_info is) info;
GUARDED(seen_answer is[BATCH]) answers;
GUARDED(seen_answer is) answer;
GUARDED(uint8_t is[20]) infohash;

static const struct {
    const char *name;
    unsigned char *bytes;
} guards[] = {{"seen_options", options.guard},
              {"seen_info", info.guard},
              {"the answers", answers.guard},
              {"the answer", answer.guard},
              {"the infohash", infohash.guard}};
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

static const seen_options *with(seen_options wanted) {
    options.is = wanted;
    options.is.size = sizeof options.is;
    return &options.is;
}

static const seen_options *creating(void) {
    return with((seen_options){
        .flags = SEEN_CREATE, .capacity = CAPACITY, .error_rate = error_rate, .timeout_ms = 30000});
}

/* Full of rubbish, so that a field which the library leaves alone shows. */
static seen_info *blank_info(void) {
    memset(&info.is, GUARD_BYTE, sizeof info.is);
    info.is.size = sizeof info.is;
    return &info.is;
}

static bool answered(seen_answer first, seen_answer second, seen_answer third) {
    bool same = answers.is[0] == first && answers.is[1] == second && answers.is[2] == third;
    memset(answers.is, GUARD_BYTE, sizeof answers.is);
    return same;
}

static bool finds(seen_filter *filter, const seen_item *items, seen_answer each) {
    return seen_check(filter, items, BATCH, answers.is) == SEEN_OK && answered(each, each, each);
}

/* ---- Callbacks ---- */

static void keep_layer(void *context, const seen_info *layer) {
    CHECK(layer->size >= sizeof *layer);
    *(seen_info *)context = *layer;
}

static void keep_shards_finding(void *context, seen_severity severity, const char *topic,
                                const char *message) {
    CHECK(severity == SEEN_FINE || severity == SEEN_RISK);
    CHECK(message[0] != '\0');
    if (strcmp(topic, "shards") == 0) {
        *(seen_severity *)context = severity;
    }
}

static void cross_off_name(void *context, const char *name) {
    const char **wanted = context;
    if (*wanted != NULL && strcmp(name, *wanted) == 0) {
        *wanted = NULL;
    }
}

static int mark_members(void *context, const seen_item *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size = items[i].size;
        CHECK((size == 1 || size == 2) && memcmp(items[i].data, size == 1 ? "a" : "bc", size) == 0);
        *(size_t *)context |= size;
    }
    return 0;
}

static int keep_progress(void *context, uint64_t done, uint64_t total) {
    CHECK(total == 0 || done <= total);
    *(uint64_t *)context = done;
    return 0;
}

static int cancel(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return 1;
}

/* ---- The calls ---- */

static void use_no_filter(void) {
    CHECK(strncmp(seen_version(), "1.", 2) == 0);

    OK(seen_parse_infohash(hex, strlen(hex), infohash.is));
    for (size_t i = 0; i < sizeof infohash.is; i++) {
        CHECK(infohash.is[i] == i);
    }
    CHECK(seen_parse_infohash(hex, 39, infohash.is) == SEEN_ERR_ARGUMENT);
    CHECK(seen_last_error()[0] != '\0');

    OK(seen_plan(NULL, blank_info()));
    CHECK(info.is.size == sizeof info.is && info.is.flags == SEEN_INFO_GROWS);
    CHECK(info.is.capacity == 1000000 && info.is.error_rate == 0.0001 && info.is.id == 0);
    CHECK(seen_plan(with((seen_options){.error_rate = 2}), blank_info()) == SEEN_ERR_ARGUMENT);
}

static void use_items(seen_filter *filter) {
    const seen_item repeated[BATCH] = {abc[0], abc[1], abc[0]};
    CHECK(finds(filter, abc, SEEN_NEW));
    OK(seen_add(filter, repeated, BATCH, answers.is));
    CHECK(answered(SEEN_NEW, SEEN_NEW, SEEN_OLD));
    OK(seen_check_one(filter, "c", 1, &answer.is));
    CHECK(answer.is == SEEN_NEW);
    OK(seen_add_one(filter, "a", 1, &answer.is));
    CHECK(answer.is == SEEN_OLD);
    OK(seen_add_one(filter, "c", 1, &answer.is));
    CHECK(answer.is == SEEN_NEW);
    OK(seen_check_one(filter, "c", 1, &answer.is));
    CHECK(answer.is == SEEN_OLD);
    CHECK(finds(filter, abc, SEEN_OLD));
}

static void use_inspection(seen_filter *filter, bool on_redis) {
    OK(seen_plan(creating(), blank_info()));
    const seen_info plan = info.is;
    seen_info layer = {0};
    OK(seen_inspect(filter, SEEN_DETAIL_FILL, blank_info(), keep_layer, &layer));
    CHECK(info.is.size == sizeof info.is && info.is.flags == SEEN_INFO_CREATED);
    CHECK(info.is.capacity == CAPACITY && info.is.error_rate == error_rate);
    CHECK(info.is.window_ms == 0 && info.is.max_size == 0 && info.is.expires_ms == 0);
    CHECK(info.is.type == SEEN_TYPE_TEXT && info.is.layers == 1 && info.is.items == BATCH);
    CHECK(info.is.shards == plan.shards && info.is.bytes == plan.bytes && plan.bytes > CAPACITY);
    CHECK(info.is.fill > 0 && info.is.fill < plan.fill);
    CHECK(info.is.current_error_rate >= 0 && info.is.current_error_rate < error_rate);
    CHECK((strcmp(info.is.path, "file") != 0) == on_redis);
    CHECK(info.is.id != 0 && layer.id == info.is.id);
    CHECK(layer.items == BATCH && layer.bytes == plan.bytes);
    OK(seen_inspect(filter, SEEN_DETAIL_CACHED, blank_info(), NULL, NULL));
    CHECK(info.is.id == layer.id);

    seen_severity shards = SEEN_BROKEN;
    OK(seen_doctor(filter, 0, keep_shards_finding, &shards));
    CHECK(shards == SEEN_FINE);
}

static void use_leases(seen_filter *filter) {
    const seen_item work[BATCH] = {abc[0], xyz[0], xyz[1]};
    OK(seen_claim(filter, work, BATCH, "first", DAY_MS, answers.is));
    CHECK(answered(SEEN_OLD, SEEN_NEW, SEEN_NEW));
    OK(seen_claim(filter, work, BATCH, "first", DAY_MS, answers.is));
    CHECK(answered(SEEN_OLD, SEEN_YOURS, SEEN_YOURS));
    OK(seen_claim(filter, xyz, BATCH, NULL, DAY_MS, answers.is));
    CHECK(answered(SEEN_BUSY, SEEN_BUSY, SEEN_NEW));
    OK(seen_release(filter, xyz, 1, "first", DAY_MS, &answer.is));
    CHECK(answer.is == SEEN_YOURS);
    OK(seen_release(filter, xyz, BATCH, "first", 0, answers.is));
    CHECK(answered(SEEN_BUSY, SEEN_YOURS, SEEN_BUSY));
    OK(seen_claim(filter, xyz, BATCH, "second", DAY_MS, answers.is));
    CHECK(answered(SEEN_BUSY, SEEN_NEW, SEEN_BUSY));
}

static void use_other_handles(const char *address) {
    seen_filter *other;
    CHECK(seen_open(address, with((seen_options){.capacity = 1}), &other) == SEEN_ERR_MISMATCH);
    OK(seen_open(address, with((seen_options){.flags = SEEN_READ_ONLY}), &other));
    CHECK(finds(other, abc, SEEN_OLD));
    CHECK(seen_add(other, xyz, BATCH, answers.is) != SEEN_OK);
    CHECK(answered(SEEN_SKIPPED, SEEN_SKIPPED, SEEN_SKIPPED));
    seen_close(other);

    OK(seen_open(":memory:", with((seen_options){.flags = SEEN_CREATE, .fallback = address}),
                 &other));
    CHECK(finds(other, abc, SEEN_OLD) && finds(other, xyz, SEEN_NEW));
    seen_close(other);
}

static void use_every_parameter(const char *address) {
    const seen_item hashes[BATCH] = {{hex, 40}, {infohash.is, 20}, {"no", 2}};
    seen_filter *filter;
    seen_info layer = {0};
    OK(seen_parse_infohash(hex, strlen(hex), infohash.is));
    OK(seen_open(address,
                 with((seen_options){.flags = SEEN_CREATE | SEEN_GROW,
                                     .capacity = CAPACITY,
                                     .error_rate = error_rate,
                                     .window_ms = DAY_MS,
                                     .max_size = MAX_SIZE,
                                     .type = SEEN_TYPE_INFOHASH}),
                 &filter));
    OK(seen_add(filter, hashes, BATCH, answers.is));
    CHECK(answered(SEEN_NEW, SEEN_OLD, SEEN_INVALID));
    OK(seen_inspect(filter, SEEN_DETAIL_COUNTS, blank_info(), keep_layer, &layer));
    CHECK(info.is.flags == (SEEN_INFO_CREATED | SEEN_INFO_GROWS) && info.is.items == 1);
    CHECK(info.is.window_ms == DAY_MS && info.is.max_size == MAX_SIZE);
    CHECK(info.is.type == SEEN_TYPE_INFOHASH && layer.expires_ms > DAY_MS);
    seen_close(filter);
    OK(seen_drop(address, NULL));
}

static void use_server(const char *server, const char *name, const char *set) {
    OK(seen_list(server, with((seen_options){0}), cross_off_name, (void *)&name));
    CHECK(name == NULL);
    size_t members = 0;
    OK(seen_scan(set, with((seen_options){0}), mark_members, &members));
    CHECK(members == 3);
}

static void use_whole_filters(seen_filter *filter, const char *spare) {
    seen_filter *copy;
    uint64_t done = 0;
    CHECK(seen_copy(filter, spare, NULL, 0, cancel, NULL) == SEEN_ERR_CANCELLED);
    OK(seen_copy(filter, spare, with((seen_options){0}), 0, keep_progress, &done));
    CHECK(done > 0);
    CHECK(seen_copy(filter, spare, NULL, 0, NULL, NULL) == SEEN_ERR_EXISTS);
    OK(seen_copy(filter, spare, NULL, 1, NULL, NULL));
    OK(seen_open(spare, NULL, &copy));
    CHECK(finds(copy, abc, SEEN_OLD) && finds(copy, xyz, SEEN_NEW));

    OK(seen_clear(filter));
    CHECK(finds(filter, abc, SEEN_NEW));
    done = 0;
    OK(seen_merge(copy, filter, 0, keep_progress, &done));
    CHECK(done > 0 && finds(filter, abc, SEEN_OLD));
    seen_close(copy);
    OK(seen_drop(spare, NULL));
}

typedef struct racer {
    pthread_t thread;
    seen_filter *filter;
    int won;
} racer;

static void *race(void *context) {
    racer *self = context;
    for (int item = 0; item < RACED; item++) {
        seen_answer mine;
        OK(seen_add_one(self->filter, &item, sizeof item, &mine));
        self->won += mine == SEEN_NEW;
    }
    return NULL;
}

static void use_threads(seen_filter *filter) {
    racer racers[THREADS];
    int won = 0;
    for (int i = 0; i < THREADS; i++) {
        racers[i] = (racer){.filter = filter};
        CHECK(pthread_create(&racers[i].thread, NULL, race, &racers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(racers[i].thread, NULL) == 0);
        won += racers[i].won;
    }
    CHECK(won == RACED);
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < GUARDS; i++) {
        memset(guards[i].bytes, GUARD_BYTE, GUARD_SIZE);
    }
    CHECK(argc == 3 || argc == 6);
    const char *address = argv[1];
    const char *spare = argv[2];
    bool on_redis = argc == 6;
    seen_filter *filter;

    use_no_filter();
    CHECK(seen_open(address, NULL, &filter) == SEEN_ERR_NOT_FOUND);
    OK(seen_open(address, creating(), &filter));
    use_items(filter);
    use_inspection(filter, on_redis);
    use_leases(filter);
    use_other_handles(address);
    use_every_parameter(spare);
    if (on_redis) {
        use_server(argv[3], argv[4], argv[5]);
    }
    use_whole_filters(filter, spare);
    use_threads(filter);
    seen_close(filter);
    seen_close(NULL);
    OK(seen_drop(address, with((seen_options){0})));
    CHECK(seen_open(address, NULL, &filter) == SEEN_ERR_NOT_FOUND);
    puts("done");
    return 0;
}
