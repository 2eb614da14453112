/* The retry queue in front of a filter, which it uses only to check and to add.
 *
 * An offer checks and then queues, and a task that is done is added and then removed. Those race,
 * so a take checks again. */
#ifndef SEEN_QUEUE_QUEUE_H
#define SEEN_QUEUE_QUEUE_H

#include "queue/shelf.h"
#include "set/set.h"

typedef struct sn_queue {
    sn_set *set;
    sn_shelf *shelf; /* NULL for a filter that can have no queue */
    seen_type type;
    _Atomic uint64_t token;
} sn_queue;

/* `set` answers for the filter with its fallbacks. `stored` is NULL for a foreign filter, which
 * gets no backend. This does no I/O. `queue` starts zeroed, and is to be freed even on failure. */
seen_status sn_queue_init(sn_queue *queue, sn_set *set, const sn_stored *stored);
void sn_queue_free(sn_queue *queue);
seen_status sn_shelf_new(const sn_location *location, uint64_t id, sn_shelf **shelf);

/* As the public calls, with every term filled in, at most SN_SHELF_BATCH at a time, and answers
 * that start as SEEN_SKIPPED. */
seen_status sn_queue_offer(sn_queue *queue, const seen_item *items, const seen_item *payloads,
                           size_t count, const seen_terms *terms, seen_answer *answers);
seen_status sn_queue_take(sn_queue *queue, size_t most, const seen_terms *terms, seen_task **tasks,
                          size_t *count);
/* `verb` is SEEN_VERB_EXTEND, _FAIL, _PUT_BACK or _DONE. */
seen_status sn_queue_end(sn_queue *queue, seen_verb verb, const seen_task *tasks, size_t count,
                         const seen_terms *terms, seen_answer *answers);

#endif
