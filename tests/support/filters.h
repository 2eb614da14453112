/* For the programs in library/, which get the address of a missing filter as their argument. */
#ifndef SEEN_TESTS_FILTERS_H
#define SEEN_TESTS_FILTERS_H

#include <stdbool.h>

#include "seen.h"
#include "support/testing.h"

extern const char *test_address;

/* Sets test_address from main's arguments, or exits. */
void take_address(int argc, char **argv);

/* Whether a second handle on test_address reaches the same filter. */
bool address_is_shared(void);

/* A test that leaves no filter at test_address, however it ends. */
#define filter_test(test) cmocka_unit_test_teardown(test, drop_filter)
int drop_filter(void **state);

#define assert_status(call, expected) assert_status_at((call), (expected), __FILE__, __LINE__)
#define assert_ok(call) assert_status(call, SEEN_OK)
void assert_status_at(seen_status status, seen_status expected, const char *file, int line);

/* An error rate at which no test meets a false positive. */
#define EXACT 1e-9

seen_options creation_options(uint64_t capacity, double error_rate);
seen_filter *create_filter(const char *address, uint64_t capacity, double error_rate);
seen_info inspect_filter(seen_filter *filter, seen_detail detail);

typedef seen_status (*batch_fn)(seen_filter *, const seen_item *, size_t, seen_answer *);

/* Calls seen_add or seen_check once, each item being a number's eight bytes. These two assert
 * nothing, so threads and child processes may use them. */
seen_status ask_numbers(batch_fn call, seen_filter *filter, const uint64_t *numbers, size_t count,
                        seen_answer *answers);
seen_status ask_range(batch_fn call, seen_filter *filter, uint64_t first, size_t count,
                      seen_answer *answers);

/* How many of the numbers from `first` on the call answers with SEEN_NEW. */
size_t count_new(batch_fn call, seen_filter *filter, uint64_t first, size_t count);

/* Zeroed memory that child processes share. Free it with munmap. */
void *shared_memory(size_t size);

#endif
