/* cmocka, with the headers that it needs first, and seeded random numbers. */
#ifndef SEEN_TESTS_TESTING_H
#define SEEN_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Advances `state`, which starts as any seed. No value repeats within 2^64 calls. */
uint64_t next_random(uint64_t *state);

#endif
