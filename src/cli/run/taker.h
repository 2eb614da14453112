/* run --queue: fills the free slots with the entries that are due. */
#ifndef SEEN_CLI_RUN_TAKER_H
#define SEEN_CLI_RUN_TAKER_H

#include "run/claims.h"

/* Returns when the run is cut short, or with --drain when the queue is empty. */
void take_from_queue(claims *held);

#endif
