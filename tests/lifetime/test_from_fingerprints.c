/* Copies and merges tables of fingerprints, which are made by hand here, into Bloom filters. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/bloom/base.h"
#include "set/bloom/from_fingerprints.h"
#include "set/subset.h"
#include "support/race.h"
#include "support/stored.h"
#include "util/system.h"

enum {
    ITEMS = 20000,
    WIDE = 56,        /* a width at which no test meets a collision */
    UNUSED = 1 << 30, /* the first of the numbers that no test adds */
    WINDOW_MS = 86400000,
    MOST_TABLES = 4
};

/* ---- A mirrored filter that is made by hand ---- */

typedef struct source {
    sn_fingerprints fingerprints;
    sn_fingerprint_table tables[MOST_TABLES];
    uint64_t keys[MOST_TABLES][5 * ITEMS];
    size_t counts[MOST_TABLES];
} source;

static source sources[2];

static seen_status list_sector(const sn_fingerprints *from, const sn_fingerprint_table *table,
                               unsigned sector, uint64_t **keys, size_t *count) {
    const source *self = (const source *)from;
    size_t index = (size_t)(table - self->tables);
    const uint64_t *first = self->keys[index];
    const uint64_t *end = first + self->counts[index];
    while (first < end && *first >> 56 < sector) {
        first++;
    }
    for (*count = 0; first + *count < end && first[*count] >> 56 == sector;) {
        ++*count;
    }
    *keys = calloc(*count + 1, sizeof **keys);
    assert_non_null(*keys);
    memcpy(*keys, first, *count * sizeof **keys);
    return SEEN_OK;
}

static source *new_source(size_t which, seen_options options) {
    source *self = &sources[which];
    self->fingerprints =
        (sn_fingerprints){new_mirrored_root(options), self->tables, 0, list_sector};
    return self;
}

static int compare_keys(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Gives the table at `index` these numbers, in the generation of `test_time`. */
static void set_table(source *self, size_t index, unsigned width, uint64_t first, size_t count) {
    sn_hash *hashes = hash_range(first, count);
    for (size_t i = 0; i < count; i++) {
        self->keys[index][i] = hashes[i].place >> (64 - width) << (64 - width);
    }
    free(hashes);
    qsort(self->keys[index], count, sizeof(uint64_t), compare_keys);
    self->counts[index] = count;
    uint64_t generation = sn_generation_at(&self->fingerprints.stored->root, test_time);
    self->tables[index] = (sn_fingerprint_table){index, generation, width, count};
    self->fingerprints.table_count = sn_max(self->fingerprints.table_count, index + 1);
}

static source *source_with(size_t which, seen_options options, unsigned width, uint64_t first,
                           size_t count) {
    source *self = new_source(which, options);
    set_table(self, 0, width, first, count);
    return self;
}

static double no_rate(const void *context, uint64_t generation) {
    (void)context;
    (void)generation;
    return 0;
}

static void merge_into_base(seen_filter *from, sn_stored *into) {
    assert_ok(sn_base_merge(from->own->stored, into, (sn_table_share){.error_rate = no_rate}, false,
                            (sn_progress){0}));
}

static seen_status try_copy(const source *from, const char *address, sn_progress progress) {
    /* The copy of a filter that says it is mirrored would be mirrored too, in a file. */
    sn_stored original = {.location = from->fingerprints.stored->location,
                          .root = from->fingerprints.stored->root,
                          .test_clock = from->fingerprints.stored->test_clock};
    original.root.mirrored = false;
    sn_stored *copy = begin_copy(&original, address, (seen_options){0});
    return sn_stored_end_copy(copy, sn_bloom_copy_fingerprints(&from->fingerprints, copy, progress),
                              false);
}

static seen_filter *copy_of(const source *from) {
    const char *address = fresh_address();
    assert_ok(try_copy(from, address, (sn_progress){0}));
    return open_handle(address);
}

static seen_status merge(const source *from, seen_filter *into, bool force) {
    return into->own->ops->merge_from_fingerprints(into->own, &from->fingerprints, force,
                                                   (sn_progress){0});
}

static seen_options growing(double error_rate) {
    seen_options options = creation_options(ITEMS / 4, error_rate);
    options.flags |= SEEN_GROW;
    return options;
}

static seen_info figures(seen_filter *filter) {
    return inspect_filter(filter, SEEN_DETAIL_COUNTS);
}

static void expect_fine(void *context, seen_severity severity, const char *topic,
                        const char *message) {
    (void)context;
    if (severity != SEEN_FINE && (strcmp(topic, "capacity") == 0 || strcmp(topic, "growth") == 0 ||
                                  strcmp(topic, "shards") == 0)) {
        fail_msg("%s", message);
    }
}

/* Measures the error rate. It must be within the filter's, and about what the filter reports. */
static void assert_rate_holds(seen_filter *filter) {
    enum {
        SAMPLE = 50000
    };
    seen_info info = figures(filter);
    double found = (double)(SAMPLE - count_new(seen_check, filter, UNUSED, SAMPLE));
    double expected = info.current_error_rate * SAMPLE;
    assert_true(info.current_error_rate <= info.error_rate);
    assert_float_equal(found, expected, 4 * sqrt(expected) + 1);
    assert_ok(seen_doctor(filter, 0, expect_fine, NULL));
}

/* ---- Copies ---- */

static void a_copy_has_the_base_and_every_table_and_goes_on_growing(void **state) {
    (void)state;
    seen_filter *bloom = new_bloom(growing(EXACT));
    assert_int_equal(count_new(seen_add, bloom, 0, 1000), 1000);
    source *from = source_with(0, growing(EXACT), WIDE, 1000, ITEMS);
    merge_into_base(bloom, from->fingerprints.stored);
    set_table(from, 1, WIDE, 0, 0);
    set_table(from, 2, 64, 1000 + ITEMS, 1000);
    seen_filter *copy = copy_of(from);
    assert_int_equal(figures(copy).items, ITEMS + 2000);
    assert_int_equal(count_new(seen_check, copy, 0, ITEMS + 3000), 1000);
    assert_int_equal(count_new(seen_add, copy, 0, ITEMS + 2000), 0);
    seen_info before = figures(copy);
    assert_int_equal(before.layers, 3);
    assert_int_equal(count_new(seen_add, copy, ITEMS + 2000, 1), 1);
    assert_int_equal(figures(copy).bytes, before.bytes + before.next_step_bytes);
    assert_int_equal(count_new(seen_add, copy, 0, 3 * ITEMS), 2 * ITEMS - 2001);
    assert_int_equal(count_new(seen_check, copy, 0, 3 * ITEMS), 0);

    const char *address = fresh_address();
    assert_ok(seen_copy(copy, address, NULL, 0, NULL, NULL));
    assert_int_equal(count_new(seen_check, open_handle(address), 0, 3 * ITEMS + 5), 5);
    assert_ok(seen_clear(copy));
    assert_int_equal(figures(copy).layers, 1);
    assert_int_equal(count_new(seen_add, copy, 0, ITEMS), ITEMS);
}

/* A file has a short cut for a run of single items, which knows only ordinary layers. */
static void single_items_are_found_in_a_lone_fingerprint_layer(void **state) {
    (void)state;
    seen_filter *copy = copy_of(source_with(0, growing(EXACT), WIDE, 0, 500));
    for (uint64_t number = 0; number < 510; number++) {
        assert_int_equal(count_new(seen_check, copy, number, 1), number >= 500);
    }
}

static void an_empty_filter_becomes_an_ordinary_one(void **state) {
    (void)state;
    seen_filter *copy = copy_of(source_with(0, growing(EXACT), WIDE, 0, 0));
    assert_int_equal(figures(copy).bytes, figures(new_bloom(growing(EXACT))).bytes);
    assert_int_equal(count_new(seen_add, copy, 0, 10), 10);
}

/* At its capacity, collisions among fingerprints of 21 bits take 95% of this filter's rate. */
static void a_fixed_copy_reaches_its_capacity_within_its_rate(void **state) {
    (void)state;
    seen_options options = creation_options(ITEMS, 0.01);
    uint64_t usual_bytes = figures(new_bloom(options)).bytes;
    const size_t counts[] = {10, ITEMS / 2, ITEMS};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        seen_filter *copy = copy_of(source_with(0, options, 21, 0, counts[i]));
        assert_int_equal(count_new(seen_check, copy, 0, counts[i]), 0);
        (void)count_new(seen_add, copy, 0, ITEMS);
        assert_in_range(figures(copy).layers, 1, 2);
        assert_in_range(figures(copy).bytes, usual_bytes, 2 * usual_bytes);
        assert_rate_holds(copy);
        (void)count_new(seen_add, copy, ITEMS, 2 * ITEMS);
        assert_rate_holds(copy);
    }
}

static void a_copy_that_passes_the_max_size_is_refused(void **state) {
    (void)state;
    seen_options options = growing(EXACT);
    options.max_size = 100000;
    assert_status(
        try_copy(source_with(0, options, WIDE, 0, ITEMS), fresh_address(), (sn_progress){0}),
        SEEN_ERR_FULL);
    assert_non_null(strstr(seen_last_error(), "--max-size"));
}

static void items_that_arrive_during_a_copy_are_kept(void **state) {
    (void)state;
    source *from = source_with(0, growing(0.01), 30, 0, 1000);
    from->tables[0].items = 100;
    seen_filter *copy = copy_of(from);
    assert_int_equal(count_new(seen_check, copy, 0, 1000), 0);
    assert_rate_holds(copy);
}

static void each_table_expires_with_its_generation(void **state) {
    (void)state;
    seen_options options = growing(EXACT);
    options.window_ms = WINDOW_MS;
    uint64_t start = test_time = sn_unix_ms();
    source *from = source_with(0, options, WIDE, 0, 100);
    seen_filter *merged = new_bloom(options);
    assert_ok(merge(from, merged, false));
    test_time = start + WINDOW_MS;
    set_table(from, 1, WIDE, 50, 100);
    assert_ok(merge(from, merged, false));
    seen_filter *filters[] = {copy_of(from), merged};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        test_time = start + WINDOW_MS;
        assert_int_equal(count_new(seen_add, filters[i], 0, 200), 50);
        test_time = start + WINDOW_MS * 3 / 2;
        assert_int_equal(count_new(seen_add, filters[i], 0, 200), 50);
        test_time = start + WINDOW_MS * UINT64_C(4);
        assert_int_equal(count_new(seen_add, filters[i], 0, 200), 200);
    }
}

static void a_copy_can_be_the_base_of_a_mirror(void **state) {
    (void)state;
    seen_filter *copy = copy_of(source_with(0, growing(EXACT), 47, 0, ITEMS));
    sn_stored *stored = new_mirrored_root(growing(EXACT));
    merge_into_base(copy, stored);
    sn_base *base;
    assert_ok(sn_base_open(stored, &base));
    assert_true(sn_base_error_rate(base, 0) > sn_collision_rate(47, ITEMS));
    sn_hash *hashes = hash_range(0, ITEMS + 100);
    static seen_answer answers[ITEMS + 100];
    assert_ok(sn_base_load(base, hashes, ITEMS + 100));
    sn_base_check(base, 0, hashes, ITEMS + 100, answers);
    assert_int_equal(sn_count_answers(answers, ITEMS, SEEN_OLD), ITEMS);
    assert_int_equal(sn_count_answers(answers + ITEMS, 100, SEEN_NEW), 100);
    free(hashes);
    sn_base_free(base);
}

/* ---- Merges ---- */

static void a_merge_adds_only_the_fingerprints_that_are_lacking(void **state) {
    (void)state;
    seen_filter *into = new_bloom(growing(EXACT));
    seen_filter *unaware = open_handle(latest_address());
    assert_int_equal(count_new(seen_add, into, UNUSED, 100), 100);
    source *from = source_with(0, growing(EXACT), WIDE, 0, ITEMS);
    assert_ok(merge(from, into, false));
    assert_ok(merge(from, into, true));
    assert_int_equal(figures(into).layers, 2);
    assert_ok(merge(source_with(1, growing(EXACT), WIDE + 2, 0, ITEMS + 10), into, false));
    assert_int_equal(figures(into).items, ITEMS + 110);
    assert_int_equal(count_new(seen_check, unaware, 0, ITEMS + 20), 10);
    assert_status(merge(from, new_bloom(growing(0.01)), true), SEEN_ERR_MISMATCH);
}

static void a_merge_that_passes_the_rate_or_the_size_must_be_forced(void **state) {
    (void)state;
    seen_options limited = growing(EXACT);
    limited.max_size = 100000;
    const seen_options cases[] = {creation_options(ITEMS, 0.01), limited};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        seen_filter *into = new_bloom(cases[i]);
        (void)count_new(seen_add, into, UNUSED, i == 0 ? ITEMS : 10);
        source *from = source_with(0, cases[i], i == 0 ? 21 : WIDE, 0, ITEMS);
        uint64_t bytes = figures(into).bytes;
        assert_status(merge(from, into, false), SEEN_ERR_FULL);
        assert_int_equal(figures(into).bytes, bytes);
        assert_ok(merge(from, into, true));
        assert_int_equal(count_new(seen_check, into, 0, ITEMS), 0);
    }
}

static void merges_between_adds_keep_the_rate_and_waste_little(void **state) {
    (void)state;
    seen_filter *into = new_bloom(growing(0.01));
    source *from = new_source(0, growing(0.01));
    for (size_t round = 1; round <= 10; round++) {
        set_table(from, 0, 30, 0, round * 1000);
        assert_ok(merge(from, into, false));
        (void)count_new(seen_add, into, ITEMS + 100 * round, 100);
    }
    assert_int_equal(count_new(seen_check, into, 0, 10000), 0);
    assert_in_range(figures(into).bytes, 1, 200000);
    (void)count_new(seen_add, into, ITEMS, 3 * ITEMS);
    assert_rate_holds(into);
}

/* The fixed filter's first layer becomes the last, and would take the whole rate if it filled. */
static void a_converted_filter_merges_with_an_ordinary_one_either_way(void **state) {
    (void)state;
    seen_options options = creation_options(ITEMS, 0.01);
    source *from = source_with(0, options, 21, 0, ITEMS / 2);
    for (size_t way = 0; way < 2; way++) {
        seen_filter *both[] = {copy_of(from), new_bloom(options)};
        (void)count_new(seen_add, both[1], ITEMS / 2, ITEMS / 4);
        assert_ok(seen_merge(both[1 - way], both[way], 0, NULL, NULL));
        seen_info once = figures(both[way]);
        assert_ok(seen_merge(both[1 - way], both[way], 0, NULL, NULL));
        assert_int_equal(figures(both[way]).items, once.items);
        assert_int_equal(figures(both[way]).layers, once.layers);
        assert_int_equal(count_new(seen_check, both[way], 0, ITEMS * 3 / 4), 0);
        (void)count_new(seen_add, both[way], 0, 2 * ITEMS);
        assert_rate_holds(both[way]);
    }
}

static void layers_from_different_tables_are_kept_apart(void **state) {
    (void)state;
    seen_filter *into = copy_of(source_with(0, growing(0.01), 30, 0, ITEMS));
    assert_ok(
        seen_merge(copy_of(source_with(1, growing(0.01), 30, ITEMS, ITEMS)), into, 0, NULL, NULL));
    assert_int_equal(count_new(seen_check, into, 0, 2 * ITEMS), 0);
    assert_rate_holds(into);
}

/* What a merge's progress callback does to the filter that is being merged into. */
typedef struct meddler {
    seen_filter *worker;
    uint64_t added;
    uint64_t done;
    bool cancels;
} meddler;

static int add_meanwhile(void *context, uint64_t done, uint64_t total) {
    meddler *self = context;
    assert_in_range(done, self->done, total);
    self->done = done;
    assert_int_equal(count_new(seen_add, self->worker, UNUSED + self->added++, 1), 1);
    return self->cancels && done > total * 7 / 8;
}

static void workers_go_on_adding_and_a_cancelled_merge_can_be_finished(void **state) {
    (void)state;
    seen_filter *into = new_bloom(growing(EXACT));
    meddler other = {.worker = open_handle(latest_address()), .cancels = true};
    source *from = source_with(0, growing(EXACT), WIDE, 0, 2 * ITEMS);
    sn_progress progress = {add_meanwhile, &other};
    assert_status(sn_bloom_merge_from_fingerprints(into->own, &from->fingerprints, false, progress),
                  SEEN_ERR_CANCELLED);
    assert_in_range(count_new(seen_check, into, 0, 2 * ITEMS), 1, 2 * ITEMS - 1);
    other.cancels = false;
    other.done = 0;
    assert_ok(sn_bloom_merge_from_fingerprints(into->own, &from->fingerprints, false, progress));
    assert_int_equal(count_new(seen_check, other.worker, 0, 2 * ITEMS), 0);
    assert_int_equal(count_new(seen_check, into, UNUSED, other.added), 0);
    assert_in_range(figures(into).items - other.added, 2 * ITEMS, 2 * ITEMS + 4);
}

typedef struct racer {
    race *contest;
    size_t number;
    seen_filter *filter;
    pthread_t thread;
} racer;

static void *run_racer(void *context) {
    racer *self = context;
    race_run(self->contest, self->number, self->filter);
    return NULL;
}

/* Each merge seals the layer that the racers are adding to. */
static void each_item_has_one_winner_while_layers_are_merged_in(void **state) {
    (void)state;
    source *from = source_with(0, growing(EXACT), WIDE, UNUSED, 100);
    seen_filter *into = copy_of(from);
    race *contest = race_new();
    racer racers[RACERS];
    for (size_t i = 0; i < RACERS; i++) {
        racers[i] =
            (racer){.contest = contest, .number = i, .filter = open_handle(latest_address())};
        assert_int_equal(pthread_create(&racers[i].thread, NULL, run_racer, &racers[i]), 0);
    }
    for (size_t round = 1; round <= 12; round++) {
        set_table(from, 0, WIDE, UNUSED + 100 * round, 100);
        assert_ok(merge(from, into, false));
    }
    for (size_t i = 0; i < RACERS; i++) {
        assert_int_equal(pthread_join(racers[i].thread, NULL), 0);
    }
    race_judge(contest);
    assert_int_equal(count_new(seen_check, into, UNUSED, 1300), 0);
}

static const sn_store_ops *real_ops;
static seen_filter *merger;

/* Makes the first add end as if a merge had sealed the layer between its read and its write. */
static seen_status pass_and_meet_seal(sn_store *store, sn_pass *pass) {
    seen_status status = real_ops->pass(store, pass);
    if (pass->add) {
        store->ops = real_ops;
        assert_ok(merge(&sources[0], merger, false));
        pass->stale = true;
        for (size_t i = 0; i < pass->count; i++) {
            sn_pass_flag_sealed_write(pass, i);
        }
    }
    return status;
}

static void an_add_that_meets_a_seal_is_won_in_a_later_layer(void **state) {
    (void)state;
    source *from = source_with(0, growing(EXACT), WIDE, 0, 100);
    merger = copy_of(from);
    seen_filter *worker = open_handle(latest_address());
    set_table(from, 0, WIDE, UNUSED, 100);
    sn_store *store = worker->own->stored->store;
    static sn_store_ops ops;
    ops = *(real_ops = store->ops);
    ops.pass = pass_and_meet_seal;
    store->ops = &ops;
    assert_int_equal(count_new(seen_add, worker, 0, 250), 150);
    assert_int_equal(figures(worker).layers, 4);
}

int main(int argc, char **argv) {
    if (argc == 3) { /* the last argument is a pattern for the tests to run */
        cmocka_set_test_filter(argv[--argc]);
    }
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        stored_test(a_copy_has_the_base_and_every_table_and_goes_on_growing),
        stored_test(single_items_are_found_in_a_lone_fingerprint_layer),
        stored_test(an_empty_filter_becomes_an_ordinary_one),
        stored_test(a_fixed_copy_reaches_its_capacity_within_its_rate),
        stored_test(a_copy_that_passes_the_max_size_is_refused),
        stored_test(items_that_arrive_during_a_copy_are_kept),
        stored_test(each_table_expires_with_its_generation),
        stored_test(a_copy_can_be_the_base_of_a_mirror),
        stored_test(a_merge_adds_only_the_fingerprints_that_are_lacking),
        stored_test(a_merge_that_passes_the_rate_or_the_size_must_be_forced),
        stored_test(merges_between_adds_keep_the_rate_and_waste_little),
        stored_test(a_converted_filter_merges_with_an_ordinary_one_either_way),
        stored_test(layers_from_different_tables_are_kept_apart),
        stored_test(workers_go_on_adding_and_a_cancelled_merge_can_be_finished),
        stored_test(each_item_has_one_winner_while_layers_are_merged_in),
        stored_test(an_add_that_meets_a_seal_is_won_in_a_later_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
