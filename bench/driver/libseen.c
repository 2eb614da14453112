/* libseen, on whichever store the address names. */
#include "driver.h"

#include <stdlib.h>

enum {
    LEASE_MS = 60000,
    SMALL_BATCH = 1024
};

typedef seen_status (*items_fn)(seen_filter *, const seen_item *, size_t, seen_answer *);

static void require(seen_status status) {
    if (status != SEEN_OK) {
        die("libseen", seen_last_error());
    }
}

static void *open_filter(const char *address, const seen_options *options) {
    seen_filter *filter = NULL;
    require(seen_open(address, options, &filter));
    return filter;
}

static void close_filter(void *filter) {
    seen_close(filter);
}

static size_t count_new(items_fn call, seen_filter *filter, const seen_item *items, size_t count) {
    seen_answer few[SMALL_BATCH];
    seen_answer *answers = count <= SMALL_BATCH ? few : allocate(count, sizeof *answers);
    require(call(filter, items, count, answers));
    size_t new_items = 0;
    for (size_t i = 0; i < count; i++) {
        new_items += answers[i] == SEEN_NEW;
    }
    if (answers != few) {
        free(answers);
    }
    return new_items;
}

static seen_status claim_as_handle(seen_filter *filter, const seen_item *items, size_t count,
                                   seen_answer *answers) {
    return seen_claim(filter, items, count, NULL, LEASE_MS, answers);
}

static size_t add(void *filter, const seen_item *items, size_t count) {
    return count_new(seen_add, filter, items, count);
}

static size_t check(void *filter, const seen_item *items, size_t count) {
    return count_new(seen_check, filter, items, count);
}

static size_t claim(void *filter, const seen_item *items, size_t count) {
    return count_new(claim_as_handle, filter, items, count);
}

static footprint measure(void *filter) {
    seen_info info = {.size = sizeof info};
    require(seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL));
    return (footprint){info.bytes, info.layers};
}

const subject libseen_subject = {.name = "libseen",
                                 .open = open_filter,
                                 .close = close_filter,
                                 .operations = {add, check, claim},
                                 .measure = measure,
                                 .shared = true};
