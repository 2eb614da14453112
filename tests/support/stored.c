/* Keeps track of the filters that one test has made; see stored.h. */
#include "support/stored.h"

#include <stdio.h>
#include <stdlib.h>

#include "util/system.h"

enum {
    MOST = 32 /* of each kind of thing, in one test */
};

uint64_t test_time;

static struct {
    char addresses[MOST][1024];
    size_t address_count;
    seen_filter *handles[MOST];
    size_t handle_count;
    seen_place *places[MOST];
    sn_location locations[MOST];
    sn_stored *roots[MOST]; /* NULL for the place of a copy */
    size_t place_count;
} made;

static uint64_t read_test_time(void) {
    return test_time != 0 ? test_time : sn_unix_ms();
}

const char *fresh_address(void) {
    assert_in_range(made.address_count, 0, MOST - 1);
    char *address = made.addresses[made.address_count++];
    (void)snprintf(address, sizeof made.addresses[0], "%s-%zu", test_address, made.address_count);
    return address;
}

const char *latest_address(void) {
    return made.addresses[made.address_count - 1];
}

static seen_filter *open_with(const char *address, const seen_options *options) {
    assert_in_range(made.handle_count, 0, MOST - 1);
    seen_filter *filter;
    assert_ok(seen_open(address, options, &filter));
    filter->own->stored->test_clock = read_test_time;
    return made.handles[made.handle_count++] = filter;
}

seen_filter *open_handle(const char *address) {
    return open_with(address, NULL);
}

seen_filter *new_bloom(seen_options options) {
    return open_with(fresh_address(), &options);
}

static const sn_location *locate(const char *address) {
    assert_in_range(made.place_count, 0, MOST - 1);
    size_t index = made.place_count++;
    made.roots[index] = NULL;
    assert_ok(seen_connect(address, NULL, &made.places[index]));
    assert_ok(sn_locate(&made.places[index]->shared, NULL, 0, &made.locations[index]));
    return &made.locations[index];
}

sn_stored *new_mirrored_root(seen_options options) {
    options.flags |= SEEN_MIRRORED;
    sn_stored *stored;
    assert_ok(sn_stored_open(locate(fresh_address()), &options, &stored));
    stored->test_clock = read_test_time;
    return made.roots[made.place_count - 1] = stored;
}

sn_stored *begin_copy(const sn_stored *original, const char *address, seen_options options) {
    sn_stored *copy;
    assert_ok(sn_stored_begin_copy(original, 0, locate(address), &options, false, &copy));
    return copy;
}

sn_hash *hash_range(uint64_t first, size_t count) {
    sn_hash *hashes = calloc(count + 1, sizeof *hashes);
    assert_non_null(hashes);
    for (size_t i = 0; i < count; i++) {
        uint64_t number = first + i;
        seen_answer answer;
        (void)sn_hash_items(SEEN_TYPE_TEXT, &(seen_item){&number, sizeof number}, 1, &hashes[i],
                            &answer);
    }
    return hashes;
}

int drop_stored_filters(void **state) {
    (void)state;
    test_time = 0;
    while (made.handle_count > 0) {
        seen_close(made.handles[--made.handle_count]);
    }
    while (made.place_count > 0) {
        size_t index = --made.place_count;
        sn_stored_close(made.roots[index]);
        sn_location_free(&made.locations[index]);
        seen_disconnect(made.places[index]);
    }
    int failures = 0;
    while (made.address_count > 0) {
        seen_status status = seen_drop(made.addresses[--made.address_count], NULL);
        failures += status != SEEN_OK && status != SEEN_ERR_NOT_FOUND;
    }
    return failures;
}
