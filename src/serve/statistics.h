/* These are the server's counts that INFO reports. Only the event loop's thread uses them. */
#ifndef SEEN_SERVE_STATISTICS_H
#define SEEN_SERVE_STATISTICS_H

#include <stdint.h>

typedef struct statistics {
    uint64_t clients;          /* connected now */
    uint64_t connections;      /* accepted since the start */
    uint64_t commands;         /* run since the start */
    uint64_t open_filters;     /* handles that are open, except those that a call is using */
    uint64_t evicted_filters;  /* handles that were closed to make room for others */
    uint64_t calls;            /* begun since the start */
    uint64_t items;            /* in all calls */
    uint64_t repeats;          /* items that were answered with SEEN_OLD */
    uint64_t fallback_repeats; /* repeats that only a fallback knew */
} statistics;

#endif
