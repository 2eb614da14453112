/* The retry queue in front of a filter. The queue holds only unfinished work, and the filter
 * remembers the items that are done. The queue uses the filter only to check and to add.
 *
 *   - An *entry* is what the queue keeps for one item. Each offer of the item is a *sighting*.
 *   - A *task* is an entry that a worker has taken, for one attempt. The task's *token* is stored
 *     in the entry, and shows that the worker still holds it.
 *   - The *retry policy* is the caller's seen_terms. It is not stored.
 *   - An item is *parked* if it is done but the filter had no room to add it. It stays in the queue
 *     until a later take can add it. The public name for this is "unrecorded".
 *
 * An offer checks the filter and then makes an entry. Finishing a task adds to the filter and then
 * removes the entry. The two can race and leave an entry for a seen item, so a take checks the
 * filter again. */
#ifndef SEEN_QUEUE_QUEUE_H
#define SEEN_QUEUE_QUEUE_H

#include "queue/backend.h"
#include "set/set.h"

typedef struct sn_queue {
    sn_set *set;
    sn_backend *backend;    /* NULL for a filter that can have no queue */
    seen_type type;         /* of the filter's items */
    _Atomic uint64_t token; /* for the next take; it starts at a random odd number */
} sn_queue;

/* `set` answers for the filter with its fallbacks. `stored` is NULL for a foreign filter, which
 * gets no backend. This does no I/O. `queue` starts zeroed, and is to be freed even on failure. */
seen_status sn_queue_init(sn_queue *queue, sn_set *set, const sn_stored *stored);
void sn_queue_free(sn_queue *queue);
/* Makes the right kind of backend for the filter with this `id` at `location`. */
seen_status sn_backend_new(const sn_location *location, uint64_t id, sn_backend **backend);

/* The next three do the work of the public calls, for at most SN_QUEUE_BATCH items or tasks. Every
 * field of `policy` must be filled in, and the answers must start as SEEN_SKIPPED. */

seen_status sn_queue_offer(sn_queue *queue, const seen_item *items, const seen_item *payloads,
                           size_t count, const seen_terms *policy, seen_answer *answers);
/* `*tasks` and `*count` start as NULL and 0. The caller frees `*tasks`, even after a failure. */
seen_status sn_queue_take(sn_queue *queue, size_t most, const seen_terms *policy, seen_task **tasks,
                          size_t *count);
/* Extends or ends tasks. `verb` is SEEN_VERB_EXTEND, _FAIL, _PUT_BACK or _DONE. */
seen_status sn_queue_change_tasks(sn_queue *queue, seen_verb verb, const seen_task *tasks,
                                  size_t count, const seen_terms *policy, seen_answer *answers);

#endif
