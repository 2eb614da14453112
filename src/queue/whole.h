/* Work on a queue as a whole: examining it for `doctor`, and copying or deleting it with its
 * filter. */
#ifndef SEEN_QUEUE_WHOLE_H
#define SEEN_QUEUE_WHOLE_H

#include "queue/backend.h"
#include "queue/sqlite/files.h"

/* Reports the queue's size, and whether it is full, undrained, lost or unreadable. It fails only if
 * the backend is unavailable, memory runs out, or a repair fails. */
seen_status sn_queue_doctor(sn_backend *backend, bool repair, const sn_reporter *reporter);

/* Copies the queue to a filter that is being built. */
seen_status sn_queue_copy(sn_backend *from, const sn_stored *to);
/* After a copy or a drop, deletes queues beside the file at `location`. It does nothing for Redis,
 * where a queue's keys are deleted with its filter's keys. */
void sn_queue_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
