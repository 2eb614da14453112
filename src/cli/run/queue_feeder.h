/* The queue feeder, for `seen run --queue`, fills the pool's free slots with the queue's entries
 * that are due. */
#ifndef SEEN_CLI_RUN_QUEUE_FEEDER_H
#define SEEN_CLI_RUN_QUEUE_FEEDER_H

#include "run/pool.h"

/* Returns when the run is stopping, or with --drain when the queue is empty. */
void feed_from_queue(job_pool *pool);

#endif
