/* Work on a queue as a whole: describing it, examining it for `doctor`, and copying or deleting it
 * with its filter. */
#ifndef SEEN_QUEUE_WHOLE_H
#define SEEN_QUEUE_WHOLE_H

#include "place/advice.h"
#include "queue/backend.h"

/* Counts the entries. Unless `each_page` is NULL, it gets the payloads that were given up. */
seen_status sn_queue_inspect(sn_backend *backend, seen_queue_info *info, seen_page_fn each_page,
                             void *context);
/* Reports the queue's size, any parked items, or why the queue cannot be read. It fails only if the
 * backend is unavailable or memory runs out. */
seen_status sn_queue_doctor(sn_backend *backend, const sn_reporter *reporter);

/* Copies the queue to the filter with this `id`, which is being built at `to`. */
seen_status sn_queue_copy(sn_backend *from, const sn_location *to, uint64_t id);
/* After a copy or a drop, deletes queues beside the file at `location`. It does nothing for Redis,
 * where a queue's keys are deleted with its filter's keys. */
void sn_queue_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
