/* The wait of `seen offer` for room in a full queue. It lasts until workers make room, until the
 * bound is raised, or until a stop signal comes. */
#ifndef SEEN_CLI_PIPELINE_ROOM_H
#define SEEN_CLI_PIPELINE_ROOM_H

#include "base/filter.h"

/* Start it zeroed. */
typedef struct room_wait {
    bool is_waiting;
    bool is_announced; /* the user has been told of this wait */
    uint64_t began_ms;
    uint64_t pause_ms;
    uint64_t quiet_until_ms; /* a wait is not announced before this time */
} room_wait;

/* Takes the status of a library call, straight after the call. If the queue was at its bound, this
 * pauses and returns true, and the caller offers the refused lines again. It returns false after a
 * stop signal, and for a store that has no memory or disk, which no worker would cure. */
bool room_should_retry(room_wait *wait, cli_filter *target, seen_status status);

/* Call this when an offer has succeeded. It says so, if the wait was announced. */
void room_end_wait(room_wait *wait);

/* Returns whether the queue's order is hottest, as the last call on the queue found it. */
bool room_is_made_by_dropping(const cli_filter *target);

/* Returns the max_waiting for an offer. The queue's own jobs pass a bound that would refuse them,
 * because they would wait for room that only their own end can make. */
uint64_t room_bound(const cli_filter *target);

#endif
