/* The Bloom layers under a mirrored filter, in a worker's memory and in their store. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "set/bloom/base.h"
#include "set/subset.h"
#include "support/stored.h"
#include "util/system.h"

enum {
    ITEMS = 60000, /* a growing filter for a third as many gets several layers, of many shards */
    WINDOW_MS = 86400000
};

static seen_options growing(void) {
    seen_options options = creation_options(ITEMS / 3, EXACT);
    options.flags |= SEEN_GROW;
    return options;
}

static seen_filter *bloom_with(seen_options options, uint64_t first, size_t count) {
    seen_filter *bloom = new_bloom(options);
    assert_int_equal(count_new(seen_add, bloom, first, count), count);
    return bloom;
}

static double given_rate(const void *context, uint64_t generation) {
    (void)generation;
    return context != NULL ? *(const double *)context : 0;
}

static seen_status merge_beside(seen_filter *from, sn_stored *into, double rate, uint64_t bytes) {
    return sn_base_merge(from->own->stored, into, (sn_table_share){given_rate, &rate, bytes}, false,
                         (sn_progress){0});
}

static sn_stored *mirror_of(seen_filter *bloom, seen_options options) {
    sn_stored *stored = new_mirrored_root(options);
    assert_ok(merge_beside(bloom, stored, 0, 0));
    return stored;
}

static sn_base *open_base(sn_stored *stored) {
    sn_base *base;
    assert_ok(sn_base_open(stored, &base));
    return base;
}

static seen_info describe(sn_stored *stored) {
    seen_info info;
    assert_ok(sn_base_describe(stored, SEEN_DETAIL_COUNTS, &info, NULL, NULL));
    return info;
}

static sn_marks marks_of(sn_stored *stored) {
    sn_marks marks;
    assert_ok(stored->store->ops->read_marks(stored->store, &marks));
    return marks;
}

/* How many of the numbers get this answer from what is loaded. */
static size_t count_answers(const sn_base *base, uint64_t first, size_t count, seen_answer wanted) {
    sn_hash *hashes = hash_range(first, count);
    seen_answer *answers = malloc(count);
    sn_base_check(base, test_time, hashes, count, answers);
    size_t total = sn_count_answers(answers, count, wanted);
    free(answers);
    free(hashes);
    return total;
}

/* How many of the numbers the base in the store has. */
static size_t count_stored(sn_stored *stored, uint64_t first, size_t count) {
    sn_base *base = open_base(stored);
    assert_ok(sn_base_load_more(base, UINT64_MAX));
    size_t total = count_answers(base, first, count, SEEN_OLD);
    sn_base_free(base);
    return total;
}

static void count_finding(void *context, seen_severity severity, const char *topic,
                          const char *message) {
    (void)severity;
    (void)topic;
    (void)message;
    ++*(int *)context;
}

static void every_call_works_with_no_layers(void **state) {
    (void)state;
    sn_stored *stored = new_mirrored_root(growing());
    sn_base *base = open_base(stored);
    assert_int_equal(count_answers(base, 0, 10, SEEN_NEW), 10);
    assert_ok(sn_base_load_more(base, 1));
    assert_ok(sn_base_expire(stored, UINT64_MAX - 1));
    assert_ok(sn_base_clear(stored));
    int findings = 0;
    bool changed;
    assert_ok(sn_base_doctor(stored, true, &(sn_reporter){count_finding, &findings}, &changed));
    assert_true(findings == 0 && !changed);
    seen_options mirrored = {.flags = SEEN_MIRRORED};
    sn_stored *copy = begin_copy(stored, fresh_address(), mirrored);
    assert_ok(sn_base_copy(stored, copy, (sn_progress){0}));
    assert_int_equal(describe(copy).layers, 0);
    assert_ok(sn_stored_end_copy(copy, SEEN_OK, false));
    sn_base_free(base);
}

static void shards_are_loaded_as_items_need_them(void **state) {
    (void)state;
    seen_filter *bloom = bloom_with(growing(), 0, ITEMS);
    seen_info info = inspect_filter(bloom, SEEN_DETAIL_COUNTS);
    assert_in_range(info.layers, 3, 10);
    sn_base *base = open_base(mirror_of(bloom, growing()));
    assert_int_equal(sn_base_size(base, 0), info.bytes);
    assert_int_equal(sn_base_unloaded_bytes(base), info.bytes);
    assert_float_equal(sn_base_error_rate(base, 0) / info.current_error_rate, 1, 1e-3);
    assert_int_equal(count_answers(base, 0, 100, SEEN_SKIPPED), 100);

    sn_hash *hashes = hash_range(ITEMS - 1, 2);
    assert_ok(sn_base_load(base, hashes, 2));
    free(hashes);
    assert_int_equal(count_answers(base, ITEMS - 1, 1, SEEN_OLD), 1);
    assert_int_equal(count_answers(base, ITEMS, 1, SEEN_NEW), 1);
    assert_int_equal(count_answers(base, 0, ITEMS, SEEN_NEW), 0);
    assert_in_range(sn_base_unloaded_bytes(base), info.bytes / 5, info.bytes - 1);

    for (uint64_t left; (left = sn_base_unloaded_bytes(base)) > 0;) {
        assert_ok(sn_base_load_more(base, 0));
        assert_true(sn_base_unloaded_bytes(base) < left);
    }
    assert_int_equal(count_answers(base, 0, ITEMS, SEEN_OLD), ITEMS);
    assert_int_equal(count_answers(base, ITEMS, ITEMS, SEEN_NEW), ITEMS);
    sn_base_free(base);
}

static void *load_all(void *base) {
    while (sn_base_unloaded_bytes(base) > 0 && sn_base_load_more(base, 1) == SEEN_OK) {
    }
    return NULL;
}

static void a_check_during_loading_never_calls_an_item_new(void **state) {
    (void)state;
    sn_base *base = open_base(mirror_of(bloom_with(growing(), 0, ITEMS), growing()));
    pthread_t loader;
    assert_int_equal(pthread_create(&loader, NULL, load_all, base), 0);
    size_t new_items = 0;
    for (uint64_t first = 0; first < ITEMS; first += 500) {
        new_items += count_answers(base, first, 500, SEEN_NEW);
    }
    assert_int_equal(pthread_join(loader, NULL), 0);
    assert_int_equal(new_items, 0);
    assert_int_equal(count_answers(base, 0, ITEMS, SEEN_OLD), ITEMS);
    sn_base_free(base);
}

static void a_cleared_base_can_gain_layers_again(void **state) {
    (void)state;
    sn_stored *stored = mirror_of(bloom_with(growing(), 0, ITEMS), growing());
    sn_base *base = open_base(stored);
    sn_marks marks = marks_of(stored);
    assert_true(sn_has_base(&marks) && sn_base_matches(base, &marks));
    assert_ok(sn_base_clear(stored));
    marks = marks_of(stored);
    assert_false(sn_has_base(&marks) || sn_base_matches(base, &marks));
    assert_int_equal(marks.at[SN_SWEPT], marks.at[SN_MADE]);
    assert_ok(sn_base_load_more(base, UINT64_MAX));
    assert_int_equal(sn_base_unloaded_bytes(base), 0);
    assert_int_equal(count_answers(base, 0, ITEMS, SEEN_NEW), ITEMS);
    sn_base_free(base);

    assert_ok(merge_beside(bloom_with(growing(), ITEMS, ITEMS), stored, 0, 0));
    assert_int_equal(count_stored(stored, 0, ITEMS), 0);
    assert_int_equal(count_stored(stored, ITEMS, ITEMS), ITEMS);
}

static void a_bloom_filter_may_not_lose_its_last_layer(void **state) {
    (void)state;
    seen_filter *bloom = new_bloom(growing());
    sn_store *store = bloom->own->stored->store;
    assert_ok(store->ops->raise_mark(store, SN_SEALED, 1));
    assert_ok(store->ops->raise_mark(store, SN_RETIRED, 1));
    seen_info info = {.size = sizeof info};
    assert_status(seen_inspect(bloom, SEEN_DETAIL_COUNTS, &info, NULL, NULL), SEEN_ERR_FORMAT);
}

static void layers_expire_until_none_is_left(void **state) {
    (void)state;
    seen_options options = growing();
    options.window_ms = WINDOW_MS;
    seen_filter *bloom = bloom_with(options, 0, 100);
    uint64_t start = sn_unix_ms();
    test_time = start + WINDOW_MS;
    assert_int_equal(count_new(seen_add, bloom, 100, 100), 100);
    sn_stored *stored = mirror_of(bloom, options);
    assert_int_equal(count_stored(stored, 0, 200), 200);
    test_time = start + WINDOW_MS * 3 / 2;
    assert_int_equal(count_stored(stored, 0, 200), 100);
    assert_ok(sn_base_expire(stored, test_time));
    assert_int_equal(marks_of(stored).at[SN_SWEPT], 1);
    assert_int_equal(count_stored(stored, 100, 100), 100);
    assert_ok(sn_base_expire(stored, start + WINDOW_MS * UINT64_C(3)));
    assert_int_equal(marks_of(stored).at[SN_SWEPT], 2);
}

static void a_repeated_merge_changes_nothing(void **state) {
    (void)state;
    seen_filter *bloom = bloom_with(growing(), 0, ITEMS);
    sn_stored *stored = mirror_of(bloom, growing());
    assert_ok(merge_beside(bloom, stored, EXACT, 0));
    assert_int_equal(describe(stored).items, ITEMS);
    assert_int_equal(describe(stored).layers, inspect_filter(bloom, SEEN_DETAIL_COUNTS).layers);
}

static void a_merge_leaves_room_for_the_tables(void **state) {
    (void)state;
    seen_options options = creation_options(ITEMS, EXACT);
    options.max_size = 1 << 20;
    seen_filter *bloom = bloom_with(options, 0, ITEMS);
    sn_stored *stored = new_mirrored_root(options);
    assert_status(merge_beside(bloom, stored, EXACT * 0.9, 0), SEEN_ERR_FULL);
    assert_status(merge_beside(bloom, stored, 0, 900000), SEEN_ERR_FULL);
    assert_status(merge_beside(new_bloom(growing()), stored, 0, 0), SEEN_ERR_MISMATCH);
    assert_int_equal(marks_of(stored).at[SN_MADE], 0);
    sn_table_share too_much = {given_rate, NULL, 900000};
    assert_ok(sn_base_merge(bloom->own->stored, stored, too_much, true, (sn_progress){0}));
    assert_int_equal(count_stored(stored, 0, ITEMS), ITEMS);
}

static void an_audit_puts_back_what_the_store_has_lost(void **state) {
    (void)state;
    sn_stored *stored = mirror_of(bloom_with(growing(), 0, ITEMS), growing());
    sn_store *store = stored->store;
    sn_base *base = open_base(stored);
    assert_ok(sn_base_load_more(base, UINT64_MAX));
    sn_layer layer;
    static const uint8_t zeros[SN_MAX_SHARD];
    assert_ok(store->ops->read_layers(store, 0, 1, &layer));
    assert_ok(store->ops->write_shard(store, &layer, 0, zeros, 0));
    assert_in_range(count_stored(stored, 0, ITEMS), 0, ITEMS - 1000);
    bool restored;
    assert_ok(sn_base_audit(base, &restored));
    assert_true(restored);
    assert_ok(sn_base_audit(base, &restored));
    assert_false(restored);
    assert_int_equal(count_stored(stored, 0, ITEMS), ITEMS);
    assert_int_equal(describe(stored).items, ITEMS);

    assert_ok(store->ops->remove_layer(store, &layer));
    assert_status(sn_base_audit(base, &restored), SEEN_ERR_LOST);
    sn_stored *copy = begin_copy(stored, fresh_address(), (seen_options){.flags = SEEN_MIRRORED});
    assert_ok(sn_base_save(base, copy));
    assert_int_equal(count_stored(copy, 0, ITEMS), ITEMS);
    assert_ok(sn_stored_end_copy(copy, SEEN_OK, false));
    sn_base_free(base);
}

static void a_worker_without_the_memory_is_told_so(void **state) {
    (void)state;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip(); /* a sanitizer cannot work under a limit on memory */
#endif
    sn_base *base = open_base(mirror_of(bloom_with(growing(), 0, ITEMS), growing()));
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_AS, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 20, usual.rlim_max}), 0);
    seen_status status = sn_base_load_more(base, UINT64_MAX);
    assert_int_equal(setrlimit(RLIMIT_AS, &usual), 0);
    assert_status(status, SEEN_ERR_MEMORY);
    assert_non_null(strstr(seen_last_error(), "this worker cannot have"));
    assert_ok(sn_base_load_more(base, UINT64_MAX));
    assert_int_equal(count_answers(base, 0, ITEMS, SEEN_OLD), ITEMS);
    sn_base_free(base);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        stored_test(every_call_works_with_no_layers),
        stored_test(shards_are_loaded_as_items_need_them),
        stored_test(a_check_during_loading_never_calls_an_item_new),
        stored_test(a_cleared_base_can_gain_layers_again),
        stored_test(a_bloom_filter_may_not_lose_its_last_layer),
        stored_test(layers_expire_until_none_is_left),
        stored_test(a_repeated_merge_changes_nothing),
        stored_test(a_merge_leaves_room_for_the_tables),
        stored_test(an_audit_puts_back_what_the_store_has_lost),
        stored_test(a_worker_without_the_memory_is_told_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
