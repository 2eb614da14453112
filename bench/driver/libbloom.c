/* libbloom: a classic filter in private memory, with no batch call and no locking. */
#include "driver.h"

#include <bloom.h>
#include <limits.h>
#include <stdlib.h>

static void *open_filter(const char *address, const seen_options *options) {
    (void)address;
    struct bloom *filter = allocate(1, sizeof *filter);
    if (options->capacity > INT_MAX ||
        bloom_init(filter, (int)options->capacity, options->error_rate) != 0) {
        die("libbloom", "cannot make a filter of that size");
    }
    return filter;
}

static void close_filter(void *filter) {
    bloom_free(filter);
    free(filter);
}

static size_t count_new(int (*call)(struct bloom *, const void *, int), struct bloom *filter,
                        const seen_item *items, size_t count) {
    size_t new_items = 0;
    for (size_t i = 0; i < count; i++) {
        new_items += call(filter, items[i].data, (int)items[i].size) == 0;
    }
    return new_items;
}

static size_t add(void *filter, const seen_item *items, size_t count) {
    return count_new(bloom_add, filter, items, count);
}

static size_t check(void *filter, const seen_item *items, size_t count) {
    return count_new(bloom_check, filter, items, count);
}

static footprint measure(void *filter) {
    return (footprint){(uint64_t)((struct bloom *)filter)->bytes, 1};
}

const subject libbloom_subject = {.name = "libbloom",
                                  .open = open_filter,
                                  .close = close_filter,
                                  .operations = {add, check},
                                  .measure = measure};
