/* A whole queue: what is said of it, and what becomes of it with its filter. */
#ifndef SEEN_QUEUE_WHOLE_H
#define SEEN_QUEUE_WHOLE_H

#include "place/advice.h"
#include "queue/shelf.h"

seen_status sn_queue_inspect(sn_shelf *shelf, seen_queue_info *info, seen_page_fn each_page,
                             void *context);
seen_status sn_queue_doctor(sn_shelf *shelf, const sn_reporter *reporter);

/* To the filter `id`, which is being built at `to`. */
seen_status sn_queue_copy(sn_shelf *from, const sn_location *to, uint64_t id);
/* After a copy or a drop: deletes the queues at `location`. In
 * Redis they have gone with their filters. */
void sn_queue_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
