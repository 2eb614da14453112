/* Keeps claims off the items whose tasks are running. */
#ifndef SEEN_QUEUE_CLAIMS_H
#define SEEN_QUEUE_CLAIMS_H

#include "queue/queue.h"

/* Follows a claim, of any number of items, that gave these answers and this status. It releases
 * each item that was granted although its task is running, and answers SEEN_BUSY for it instead. It
 * returns the first failure. */
seen_status sn_queue_vet_claim(sn_queue *queue, const sn_request *claim, const seen_item *items,
                               size_t count, seen_answer *answers, seen_status status);

#endif
