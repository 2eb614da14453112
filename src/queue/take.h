/* Does the work of seen_take. */
#ifndef SEEN_QUEUE_TAKE_H
#define SEEN_QUEUE_TAKE_H

#include "queue/queue.h"

/* `most` is at most SN_QUEUE_BATCH. `*tasks` and `*count` start as NULL and 0. The caller frees
 * `*tasks`, even after a failure. */
seen_status sn_queue_take(sn_queue *queue, size_t most, const seen_terms *terms, seen_task **tasks,
                          size_t *count);

#endif
