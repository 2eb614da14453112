/* Makes the writers of a database take turns, in the order in which they came. SQLite's own lock
 * keeps them apart, but it has no such order, so a busy writer could starve the others. */
#ifndef SEEN_QUEUE_SQLITE_TURN_H
#define SEEN_QUEUE_SQLITE_TURN_H

#include <stdbool.h>
#include <stdint.h>

#include "util/forks.h"

/* One writer's means to take turns. It starts zeroed, and is for one thread at a time. */
typedef struct sn_turn {
    bool is_open;
    int fd;
    sn_fork_hook fork_hook;
    uint64_t slice_end_ns;   /* until then, this writer need not join the line again */
    uint64_t stalled_ticket; /* it does not wait for the tickets up to this one */
} sn_turn;

/* Opens `turn` unless it is open. Returns false if this user cannot write the filter's file, or if
 * that file is not there yet, as during a copy. */
bool sn_turn_open(sn_turn *turn, const char *filter_path);
void sn_turn_close(sn_turn *turn);

/* Waits for the turn. Returns false once a single other writer has held it for `timeout_ms`.
 * If `turn` is not open, this and sn_turn_give succeed at once. */
bool sn_turn_take(sn_turn *turn, uint32_t timeout_ms);
void sn_turn_give(sn_turn *turn);

#endif
