/* For tests that work below the public calls, on several filters beside test_address. */
#ifndef SEEN_TESTS_STORED_H
#define SEEN_TESTS_STORED_H

#include "api/handles.h"
#include "set/stored/stored.h"
#include "support/filters.h"

/* A test that closes and drops every filter that it got from the functions below. */
#define stored_test(test) cmocka_unit_test_teardown(test, drop_stored_filters)
int drop_stored_filters(void **state);

/* If this is not 0, it is the time for the window of every filter that was opened here. */
extern uint64_t test_time;

/* Returns an address that has not been used yet, or the last such address. */
const char *fresh_address(void);
const char *latest_address(void);

/* Opens a filter, or creates one at a fresh address. */
seen_filter *open_handle(const char *address);
seen_filter *new_bloom(seen_options options);

/* Creates a mirrored filter that has only its root, with no log and no layers. */
sn_stored *new_mirrored_root(seen_options options);

/* Begins a copy of `original` at the address; see sn_stored_begin_copy. */
sn_stored *begin_copy(const sn_stored *original, const char *address, seen_options options);

/* Returns the hashes of `count` numbers from `first` on, which the caller frees. */
sn_hash *hash_range(uint64_t first, size_t count);

#endif
